-- The stable, duplicate-free views. They are made anew after every migration.

CREATE OR REPLACE VIEW hidden_runs AS
SELECT tenant_hash, run_id FROM pending_tombstones WHERE run_id != '';

CREATE OR REPLACE VIEW agent_events AS
SELECT * EXCEPT (priced_tool) FROM event_rows FINAL WHERE ${shown};

CREATE OR REPLACE VIEW agent_runs AS
SELECT
    * EXCEPT (version, deleted, incidental) REPLACE (
        multiIf(
            r.status != '', r.status,
            -- Not an agent's run: the SDK reports losses under this id when too many runs have some.
            run_id = 'dropped-events' AND dropped_events > 0, 'dropped',
            received_at < now() - INTERVAL 1 HOUR, 'abandoned',
            'running'
        ) AS status
    ),
    version AS events,
    dateDiff('microsecond', started_at, last_event_at) / 1000 AS duration_ms,
    toBool(calls_without_usage = 0 AND dropped_usage = 0) AS usage_complete,
    toBool(usage_complete AND unpriced_calls = 0) AS cost_complete,
    toBool(dropped_events = 0 AND missing_spans = 0) AS events_complete
FROM run_rows AS r FINAL
-- A trace that is one bare model call is no run if another trace is charged for that call.
WHERE NOT deleted AND ${shown}
AND (NOT incidental OR (tenant_hash, run_id) IN (
    SELECT tenant_hash, run_id FROM ledger_rows FINAL WHERE incidental AND NOT deleted
));

CREATE OR REPLACE VIEW cost_ledger AS
SELECT
    -- An erased run's money still counts. Until its rows are unlinked, they read as if they were.
    * EXCEPT (version, deleted, incidental, name, amount, foreign_currency, foreign_amount) REPLACE (
        if(${nothing_hidden}, l.run_id, if((l.tenant_hash, l.run_id) IN ${hidden}, '', l.run_id)) AS run_id,
        if(${nothing_hidden}, l.span_id, if((l.tenant_hash, l.run_id) IN ${hidden}, '', l.span_id)) AS span_id,
        if(${nothing_hidden}, l.time, if(
            (l.tenant_hash, l.run_id) IN ${hidden}, toDateTime64(toStartOfDay(l.time), 6, 'UTC'), l.time
        )) AS time
    ),
    if(kind = 'model', name, '') AS model,
    if(kind = 'tool', name, '') AS tool,
    cache_read_tokens AS cached_tokens,
    'USD' AS currency,
    amount AS cost_usd,
    if(foreign_currency = '', 'USD', foreign_currency) AS original_currency,
    coalesce(foreign_amount, amount) AS original_amount,
    if(kind = 'model' AND NOT retry, amount, toDecimal128(0, 18)) AS provider_charge,
    if(kind = 'tool' AND NOT retry, amount, toDecimal128(0, 18)) AS tool_charge,
    if(retry, amount, toDecimal128(0, 18)) AS retry_charge
FROM ledger_rows AS l FINAL
WHERE NOT deleted;

-- An agent that stops a loop says so in an event, while the pipeline finds the same loop from its calls.
-- They are one finding: the stop gives its mode to the run's latest loop, and stands alone only if there is none.
CREATE OR REPLACE VIEW findings AS
WITH stopped AS (
    SELECT tenant_hash, run_id, stop.2 AS stop_key, arrayLast(l -> l.1 <= stop.1, loops).2 AS loop_key
    FROM (
        SELECT
            tenant_hash,
            run_id,
            arraySort(groupArrayIf((time, key), key NOT LIKE 'fired:%')) AS loops,
            groupArrayIf((time, key), key LIKE 'fired:%' AND mode = 'enforce') AS stops
        FROM finding_rows FINAL WHERE rule = 'loop' AND NOT deleted
        GROUP BY tenant_hash, run_id
    ) ARRAY JOIN stops AS stop
    WHERE loop_key != ''
)
SELECT lower(hex(substring(SHA256(concatWithSeparator(' ', tenant_hash, run_id, rule, key)), 1, 8))) AS id,
* EXCEPT (version, deleted) REPLACE (
    if(
        rule = 'loop' AND (tenant_hash, run_id, key) IN (SELECT tenant_hash, run_id, loop_key FROM stopped),
        'enforce', mode
    ) AS mode,
    fromUnixTimestamp64Micro(nullIf(wasted_from, 0), 'UTC') AS wasted_from,
    fromUnixTimestamp64Micro(nullIf(wasted_until, 0), 'UTC') AS wasted_until
)
FROM finding_rows FINAL
WHERE NOT deleted AND ${shown}
    AND (tenant_hash, run_id, key) NOT IN (SELECT tenant_hash, run_id, stop_key FROM stopped);

CREATE OR REPLACE VIEW reviews AS
SELECT * EXCEPT (version) FROM review_rows FINAL WHERE finding_id IN (SELECT id FROM findings);

CREATE OR REPLACE VIEW scores AS
SELECT * FROM score_rows FINAL WHERE ${shown};

-- Its query is in spans.sql, since archived runs are read through it too.
CREATE OR REPLACE VIEW agent_spans AS
${spans};

CREATE OR REPLACE VIEW agent_steps AS
SELECT
    tenant_hash, run_id, span_id, parent_span_id, step, step_type, name, state, error_code,
    started_at, ended_at, duration_ms, label, result_count, resources, claims
FROM agent_spans
WHERE kind = 'step';

-- One row for each logical call: the outcome of its last attempt, and the time and usage of them all.
CREATE OR REPLACE VIEW agent_calls AS
SELECT
    tenant_hash, run_id, kind, call_id, occurrence,
    (argMax(s.span_id, (s.started_at, coalesce(attempt, 1), s.span_id) AS place)) AS span_id,
    argMax(s.parent_span_id, place) AS parent_span_id,
    min(s.step) AS step,
    argMax(s.name, place) AS name,
    argMax(s.provider, place) AS provider,
    argMax(s.tool_version, place) AS tool_version,
    argMax(s.policy, place) AS policy,
    argMax(s.state, place) AS state,
    argMax(s.error_code, place) AS error_code,
    argMax(s.stop_reason, place) AS stop_reason,
    argMax(s.response_id, place) AS response_id,
    argMax(s.argument_digest, place) AS argument_digest,
    argMax(s.result_digest, place) AS result_digest,
    countIf(s.state != 'denied') AS attempt_count,
    toBool(max(s.state = 'uncertain')) AS uncertainty_observed,
    min(s.started_at) AS started_at,
    argMax(tuple(s.ended_at), place).1 AS ended_at,
    if(count() = 1, max(s.duration_ms), dateDiff('microsecond', started_at, ended_at) / 1000) AS duration_ms,
    sum(s.input_tokens) AS input_tokens,
    sum(s.output_tokens) AS output_tokens,
    sum(s.cache_read_tokens) AS cache_read_tokens,
    sum(s.cache_write_tokens) AS cache_write_tokens,
    sum(s.reasoning_tokens) AS reasoning_tokens
FROM agent_spans AS s
WHERE kind IN ('model', 'tool') AND NOT duplicate
GROUP BY tenant_hash, run_id, kind, call_id, occurrence;

CREATE OR REPLACE VIEW agent_model_calls AS
SELECT * EXCEPT (kind, name, tool_version, policy), name AS model FROM agent_calls WHERE kind = 'model';

CREATE OR REPLACE VIEW agent_tool_calls AS
SELECT * EXCEPT (kind, name, provider, stop_reason, response_id), name AS tool FROM agent_calls WHERE kind = 'tool';

CREATE OR REPLACE VIEW reconciliation AS
SELECT
    day,
    provider,
    JSONExtractString(entry, 'kind') AS kind,
    JSONExtractString(entry, 'model') AS model,
    JSONExtractString(entry, 'currency') AS currency,
    toDecimal128OrNull(JSONExtractString(entry, 'billed'), 18) AS billed,
    toDecimal128OrNull(JSONExtractString(entry, 'recorded'), 18) AS recorded,
    toDecimal128OrNull(JSONExtractString(entry, 'difference'), 18) AS difference,
    JSONExtractRaw(entry, 'causes') AS causes,
    toBool(JSONExtractBool(entry, 'within_tolerance')) AS within_tolerance
FROM reconciliation_days FINAL
ARRAY JOIN JSONExtractArrayRaw(value) AS entry
WHERE part = 'result';
