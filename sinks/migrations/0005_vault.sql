ALTER TABLE event_rows ADD COLUMN IF NOT EXISTS fixture String;

-- The vault's index: a file holds sealed fixtures of one run. `time` is when the gateway took it.
CREATE TABLE IF NOT EXISTS vault_files (
    tenant_hash LowCardinality(String),
    run_id String,
    subject_hash String,
    time DateTime64(6, 'UTC'),
    file String
) ENGINE = ${engine}
ORDER BY (tenant_hash, run_id, file)
SETTINGS ${settings};
