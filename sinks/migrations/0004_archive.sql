-- Which of the archive's files holds which run. A row is written before its file, and removed after it.
CREATE TABLE IF NOT EXISTS archive_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    file String,
    -- 0: being written; 1: read back and compared; 2: replaced, and to be deleted.
    state UInt8,
    time DateTime64(6, 'UTC'),
    events UInt64,
    written_at DateTime64(6, 'UTC') MATERIALIZED now64(6)
) ENGINE = ${engine}(state)
ORDER BY (tenant_hash, run_id, file)
SETTINGS ${settings};
