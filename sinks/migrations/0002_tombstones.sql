-- Kept for good, so that what was removed stays removed.
CREATE TABLE IF NOT EXISTS tombstone_rows (
    tenant_hash LowCardinality(String),
    kind LowCardinality(String),
    target String,
    cutoff DateTime64(6, 'UTC'),
    block Bool,
    job String,
    written_at DateTime64(6, 'UTC') MATERIALIZED now64(6)
) ENGINE = ${engine}
ORDER BY (job, tenant_hash, kind, target, cutoff)
SETTINGS ${settings};

-- The runs that the views hide, until a sweep has found them gone. A row without a run only reopens its job.
CREATE TABLE IF NOT EXISTS pending_tombstones (
    job String,
    tenant_hash LowCardinality(String),
    run_id String,
    written_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ${engine}(written_at)
ORDER BY (job, tenant_hash, run_id)
SETTINGS ${settings};

ALTER TABLE event_rows MODIFY SETTING ${cleanup};
ALTER TABLE run_rows MODIFY SETTING ${cleanup};
ALTER TABLE ledger_rows MODIFY SETTING ${cleanup};
ALTER TABLE finding_rows MODIFY SETTING ${cleanup};
ALTER TABLE score_rows MODIFY SETTING ${cleanup};
ALTER TABLE review_rows MODIFY SETTING ${cleanup};
ALTER TABLE dead_letters MODIFY SETTING ${cleanup};
ALTER TABLE control MODIFY SETTING ${cleanup};
ALTER TABLE audit_log MODIFY SETTING ${cleanup};
ALTER TABLE reconciliation_days MODIFY SETTING ${cleanup};
