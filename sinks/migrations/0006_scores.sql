-- Several people, or versions of a judge, may score one run under one name.
ALTER TABLE score_rows
    ADD COLUMN IF NOT EXISTS scorer String,
    ADD COLUMN IF NOT EXISTS version LowCardinality(String),
    ADD COLUMN IF NOT EXISTS reason String,
    MODIFY ORDER BY (tenant_hash, run_id, source, name, scorer);
