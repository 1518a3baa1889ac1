-- Whom each managed export holds: a row for each run and each pseudonym, and one with neither.
-- A row is written before its file, and removed after it.
CREATE TABLE IF NOT EXISTS export_rows (
    id String,
    tenant_hash LowCardinality(String),
    run_id String,
    subject_hash String,
    kind LowCardinality(String),
    time DateTime64(6, 'UTC'),
    size UInt64
) ENGINE = ${engine}
ORDER BY (id, tenant_hash, run_id, subject_hash)
SETTINGS ${settings};
