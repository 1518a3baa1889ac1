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

-- One row for each run, step and attempt at a call. Every window is partitioned by tenant and run,
-- so that a filter on them reaches the table's primary key.
CREATE OR REPLACE VIEW agent_spans AS
WITH
    grouped AS (
        SELECT
            tenant_hash,
            run_id,
            multiIf(event LIKE 'run%', 'run', event LIKE 'step%', 'step', event LIKE 'model%', 'model', 'tool') AS kind,
            multiIf(kind = 'run', '', e.span_id != '', e.span_id, event_id) AS span_key,
            if(kind = 'run', max(e.span_id), span_key) AS span_id,
            max(e.parent_span_id) AS parent_span_id,
            coalesce(nullIf(max(e.call_id), ''), span_key) AS call_id,
            max(e.attempt) AS attempt,
            max(e.step) AS step,
            max(e.step_type) AS step_type,
            argMax(concat(e.name, model, tool), (concat(e.name, model, tool) != '', ends, time, event_id)) AS name,
            max(e.provider) AS provider,
            max(e.tool_version) AS tool_version,
            argMax(e.policy, (e.policy != '', time, event_id)) AS policy,
            max(e.argument_digest) AS argument_digest,
            minOrNullIf(time, NOT ends AND event != 'policy_decision') AS opened_at,
            min(time) AS first_at,
            max(e.received_at) AS received_at,
            maxOrNullIf(time, ends) AS ended_at,
            argMaxIf(
                (e.status, e.error_code, e.stop_reason, e.duration_ms, e.response_id, e.result_digest, e.label,
                 e.result_count, e.input_tokens, e.output_tokens, e.cache_read_tokens, e.cache_write_tokens,
                 e.reasoning_tokens, e.resources, e.claims),
                (time, event_id), ends
            ) AS ending
        FROM (
            SELECT *, event IN ('run_finished', 'step_finished', 'model_call_completed', 'tool_call_completed') AS ends
            FROM agent_events
        ) AS e
        WHERE ends OR event = 'run_started' OR (
            e.span_id != '' AND event IN ('step_started', 'model_call_started', 'tool_call_requested', 'policy_decision')
        )
        GROUP BY tenant_hash, run_id, kind, span_key
    ),
    spans AS (
        SELECT
            * EXCEPT (span_key, opened_at, first_at, received_at, ending),
            ending.1 AS status, ending.2 AS error_code, ending.3 AS stop_reason,
            ending.5 AS response_id, ending.6 AS result_digest, ending.7 AS label, ending.8 AS result_count,
            ending.9 AS input_tokens, ending.10 AS output_tokens, ending.11 AS cache_read_tokens,
            ending.12 AS cache_write_tokens, ending.13 AS reasoning_tokens,
            ending.14 AS resources, ending.15 AS claims,
            coalesce(opened_at, subtractMicroseconds(ended_at, toInt64(ending.4 * 1000)), first_at) AS started_at,
            coalesce(ending.4, dateDiff('microsecond', opened_at, ended_at) / 1000) AS duration_ms,
            max(kind = 'run' AND ended_at IS NOT NULL) OVER run
                OR max(received_at) OVER run < now() - INTERVAL 1 HOUR AS run_over,
            toBool(response_id != '' AND row_number() OVER (
                PARTITION BY tenant_hash, run_id, response_id
                ORDER BY input_tokens IS NULL AND output_tokens IS NULL, span_id
            ) > 1) AS duplicate
        FROM grouped
        WINDOW run AS (PARTITION BY tenant_hash, run_id)
    ),
    attempts AS (
        SELECT
            * EXCEPT run_over,
            multiIf(
                status = 'ok', 'completed',
                status = 'cancelled', 'cancelled',
                ended_at IS NOT NULL, 'failed',
                policy = 'deny', 'denied',
                run_over OR leadInFrame(1) OVER call, 'uncertain',
                'started'
            ) AS state,
            coalesce(attempt, 1) <= 1 AND lagInFrame(status) OVER call = 'ok' AS begins_anew
        FROM spans
        WINDOW call AS (
            PARTITION BY tenant_hash, run_id, kind, call_id, duplicate ORDER BY started_at, attempt, span_id
            ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING
        )
    )
SELECT
    * EXCEPT begins_anew,
    1 + sum(begins_anew) OVER (
        PARTITION BY tenant_hash, run_id, kind, call_id, duplicate ORDER BY started_at, attempt, span_id
        ROWS UNBOUNDED PRECEDING
    ) AS occurrence
FROM attempts;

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
