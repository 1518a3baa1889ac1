-- The stable, duplicate-free views. They are made anew after every migration.

CREATE OR REPLACE VIEW hidden_runs AS
SELECT tenant_hash, run_id FROM pending_tombstones WHERE run_id != '';

CREATE OR REPLACE VIEW agent_events AS
SELECT * EXCEPT (priced_tool) FROM event_rows FINAL WHERE (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs);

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
WHERE NOT deleted AND (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs)
AND (NOT incidental OR (tenant_hash, run_id) IN (
    SELECT tenant_hash, run_id FROM ledger_rows FINAL WHERE incidental AND NOT deleted
));

CREATE OR REPLACE VIEW cost_ledger AS
SELECT
    * EXCEPT (version, deleted, incidental, name, amount, foreign_currency, foreign_amount),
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
FROM (
    SELECT * FROM ledger_rows FINAL WHERE NOT deleted AND (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs)
    UNION ALL
    -- An erased run's money still counts. Until its rows are unlinked, they read as if they were.
    SELECT * REPLACE ('' AS run_id, '' AS span_id, toDateTime64(toStartOfDay(time), 6, 'UTC') AS time) FROM (
        SELECT * FROM ledger_rows FINAL WHERE NOT deleted AND (tenant_hash, run_id) IN (SELECT * FROM hidden_runs)
    )
);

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
WHERE NOT deleted AND (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs)
    AND (tenant_hash, run_id, key) NOT IN (SELECT tenant_hash, run_id, stop_key FROM stopped);

CREATE OR REPLACE VIEW reviews AS
SELECT * EXCEPT (version) FROM review_rows FINAL WHERE finding_id IN (SELECT id FROM findings);

CREATE OR REPLACE VIEW scores AS
SELECT * FROM score_rows FINAL WHERE (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs);

-- One row for each run, step and attempt at a call. Neighbours are compared in arrays, because a filter on
-- tenant or run passes through GROUP BY and ARRAY JOIN to the primary key, but stops at a window function.
CREATE OR REPLACE VIEW agent_spans AS
WITH
    spans AS (
        SELECT
            tenant_hash,
            run_id,
            multiIf(event LIKE 'run%', 'run', event LIKE 'step%', 'step', event LIKE 'model%', 'model', 'tool') AS kind,
            multiIf(kind = 'run', '', span_id != '', span_id, event_id) AS span_key,
            coalesce(nullIf(max(call_id), ''), span_key) AS call_key,
            max(received_at) AS heard_at,
            minOrNullIf(time, NOT ends AND event != 'policy_decision') AS opened_at,
            maxOrNullIf(time, ends) AS closed_at,
            argMaxIf(
                (status, duration_ms, response_id, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
                 reasoning_tokens, error_code, stop_reason, result_digest, label, result_count, resources, claims),
                (time, event_id), ends
            ) AS ending,
            (
                coalesce(opened_at, subtractMicroseconds(closed_at, toInt64(ending.2 * 1000)), min(time)),
                max(attempt),
                if(kind = 'run', max(span_id), span_key)
            ) AS place,
            (
                max(parent_span_id), max(step), max(step_type), max(provider), max(tool_version), max(argument_digest),
                argMax(concat(name, model, tool), (concat(name, model, tool) != '', ends, time, event_id)),
                argMax(policy, (policy != '', policy = 'deny' OR ends, time, event_id)),
                closed_at,
                coalesce(ending.2, dateDiff('microsecond', opened_at, closed_at) / 1000)
            ) AS facts
        FROM (
            SELECT *, event IN ('run_finished', 'step_finished', 'model_call_completed', 'tool_call_completed') AS ends
            FROM agent_events
        )
        WHERE ends OR event = 'run_started' OR (
            span_id != '' AND event IN ('step_started', 'model_call_started', 'tool_call_requested', 'policy_decision')
        )
        GROUP BY tenant_hash, run_id, kind, span_key
    ),
    -- Of the spans that share a response, one stands for them all, as in the ledger: the most detailed, then the
    -- one with less output. A short response id, which may be a mere counter, marks one call only together with
    -- its input tokens.
    runs AS (
        SELECT
            tenant_hash,
            run_id,
            max(kind = 'run' AND closed_at IS NOT NULL) OR max(heard_at) < now() - INTERVAL 1 HOUR AS run_over,
            arrayReverseSort(
                s -> (
                    coalesce((s.2).4, 0) > 0 OR coalesce((s.2).5, 0) > 0,
                    arrayCount(n -> n IS NOT NULL, [(s.2).4, (s.2).5, (s.2).6, (s.2).7, (s.2).8]),
                    -toInt64(coalesce((s.2).5, 0)),
                    (s.1).3
                ),
                groupArray((place, ending, facts, kind, call_key))
            ) AS members,
            -- A model span over another only wraps it, unless it has an answer and a count of its own.
            -- The marks that a span leaves on its parent: -2 for any, -1 unless it failed without usage, and its output.
            arrayFlatten(arrayMap(
                s -> arrayMap(mark -> ((s.3).1, toInt64(mark)), [
                    -2, if((s.2).1 IN ('error', 'limit') AND NOT (coalesce((s.2).4, 0) OR coalesce((s.2).5, 0)), -2, -1),
                    toInt64(coalesce((s.2).5, 0))
                ]),
                arrayFilter(s -> s.4 = 'model' AND (s.3).1 != (s.1).3, members)
            )) AS wrapped,
            arraySlice(
                arrayEnumerateUniq(arrayConcat(wrapped, arrayMap(
                    s -> ((s.1).3, toInt64(multiIf(
                        s.4 != 'model', -3,
                        NOT (coalesce((s.2).4, 0) OR coalesce((s.2).5, 0)), -2,
                        (s.2).3 = '', -1,
                        coalesce(toInt64((s.2).5), -1)
                    ))),
                    members
                ))),
                length(wrapped) + 1
            ) AS wrappings,
            arrayEnumerateUniq(arrayMap(
                (s, wrapping) -> ((s.2).3, if(length((s.2).3) < 16, coalesce((s.2).4, 0), 0), wrapping > 1),
                members, wrappings
            )) AS copies
        FROM spans
        GROUP BY tenant_hash, run_id
    ),
    -- A first attempt that follows a success begins a new logical call.
    calls AS (
        SELECT
            tenant_hash,
            run_id,
            run_over,
            member.4 AS kind,
            member.5 AS call_id,
            toBool(((member.2).3 != '' AND copy > 1) OR (kind = 'model' AND wrapping > 1)) AS duplicate,
            arraySort(s -> ((s.1).1, coalesce((s.1).2, 1), (s.1).3), groupArray(member)) AS attempts,
            arrayCumSum(
                (s, after_success) -> after_success AND coalesce((s.1).2, 1) <= 1,
                attempts, arrayShiftRight(arrayMap(s -> (s.2).1 = 'ok', attempts), 1)
            ) AS earlier_calls,
            arrayReverse(arrayEnumerate(attempts)) AS remaining
        FROM runs ARRAY JOIN members AS member, copies AS copy, wrappings AS wrapping
        GROUP BY tenant_hash, run_id, run_over, kind, call_id, duplicate
    )
SELECT
    tenant_hash, run_id, kind, call_id, earlier + 1 AS occurrence, duplicate,
    (s.1).1 AS started_at, (s.1).2 AS attempt, (s.1).3 AS span_id,
    (s.3).1 AS parent_span_id, (s.3).2 AS step, (s.3).3 AS step_type, (s.3).4 AS provider, (s.3).5 AS tool_version,
    (s.3).6 AS argument_digest, (s.3).7 AS name, (s.3).8 AS policy, (s.3).9 AS ended_at, (s.3).10 AS duration_ms,
    multiIf(
        (s.2).1 = 'ok', 'completed',
        (s.2).1 = 'cancelled', 'cancelled',
        ended_at IS NOT NULL, 'failed',
        policy = 'deny', 'denied',
        run_over OR to_go > 1, 'uncertain',
        'started'
    ) AS state,
    (s.2).3 AS response_id, (s.2).4 AS input_tokens, (s.2).5 AS output_tokens, (s.2).6 AS cache_read_tokens,
    (s.2).7 AS cache_write_tokens, (s.2).8 AS reasoning_tokens, (s.2).9 AS error_code, (s.2).10 AS stop_reason,
    (s.2).11 AS result_digest, (s.2).12 AS label, (s.2).13 AS result_count, (s.2).14 AS resources, (s.2).15 AS claims
FROM calls ARRAY JOIN attempts AS s, earlier_calls AS earlier, remaining AS to_go;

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
