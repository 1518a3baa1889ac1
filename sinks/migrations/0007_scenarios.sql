-- Each version of a scenario set, with the cases that were pushed from a file.
CREATE TABLE IF NOT EXISTS scenario_rows (
    tenant_hash LowCardinality(String),
    name String,
    number UInt32,
    time DateTime64(6, 'UTC'),
    body String
) ENGINE = ${engine}(time)
ORDER BY (tenant_hash, name, number)
SETTINGS ${settings};

-- A promoted case is stored once, and belongs to every version from `number` on. It has a row for its
-- source run and one for each sub-agent, so that each goes with its own run.
CREATE TABLE IF NOT EXISTS promoted_rows (
    tenant_hash LowCardinality(String),
    name String,
    case_id String,
    number UInt32,
    run_id String,
    time DateTime64(6, 'UTC'),
    body String
) ENGINE = ${engine}(time)
ORDER BY (tenant_hash, name, case_id, number, run_id)
SETTINGS ${settings};
