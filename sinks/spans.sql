-- One row for each run, step and attempt at a call. Neighbours are compared in arrays, because a filter on
-- tenant or run passes through GROUP BY and ARRAY JOIN to the primary key, but stops at a window function.
WITH
    event IN ('run_finished', 'step_finished', 'model_call_completed', 'tool_call_completed') AS ends,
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
        FROM ${events}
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
FROM calls ARRAY JOIN attempts AS s, earlier_calls AS earlier, remaining AS to_go
