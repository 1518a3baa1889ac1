-- The stable, duplicate-free views. They are made anew after every migration.

CREATE OR REPLACE VIEW agent_events AS
SELECT * FROM event_rows FINAL;

CREATE OR REPLACE VIEW agent_runs AS
SELECT
    * EXCEPT (version, deleted) REPLACE (
        multiIf(r.status != '', r.status, received_at < now() - INTERVAL 1 HOUR, 'abandoned', 'running') AS status
    ),
    version AS events,
    dateDiff('microsecond', started_at, last_event_at) / 1000 AS duration_ms,
    toBool(calls_without_usage = 0 AND dropped_usage = 0) AS usage_complete,
    toBool(usage_complete AND unpriced_calls = 0) AS cost_complete,
    toBool(dropped_events = 0 AND missing_spans = 0) AS events_complete
FROM run_rows AS r FINAL
WHERE NOT deleted;

CREATE OR REPLACE VIEW cost_ledger AS
SELECT
    * EXCEPT (version, deleted, name, amount),
    if(kind = 'model', name, '') AS model,
    if(kind = 'tool', name, '') AS tool,
    cache_read_tokens AS cached_tokens,
    'USD' AS currency,
    amount AS cost_usd,
    if(kind = 'model' AND NOT retry, amount, toDecimal128(0, 18)) AS provider_charge,
    if(kind = 'tool' AND NOT retry, amount, toDecimal128(0, 18)) AS tool_charge,
    if(retry, amount, toDecimal128(0, 18)) AS retry_charge
FROM ledger_rows FINAL
WHERE NOT deleted;

CREATE OR REPLACE VIEW findings AS
SELECT * EXCEPT (version, deleted) FROM finding_rows FINAL WHERE NOT deleted;

CREATE OR REPLACE VIEW scores AS
SELECT * FROM score_rows FINAL;
