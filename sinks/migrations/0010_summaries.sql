-- What reads need of a run's events, which may be in the archive.
ALTER TABLE run_rows
    ADD COLUMN IF NOT EXISTS calls_by_tool Map(LowCardinality(String), UInt32),
    ADD COLUMN IF NOT EXISTS proposed_calls UInt32,
    ADD COLUMN IF NOT EXISTS denied_calls UInt32,
    ADD COLUMN IF NOT EXISTS traits Array(LowCardinality(String));

-- Fill them in for older summaries, as processors/calls.py and traits.py would. Of two rows with one
-- version, the later wins. What does not fit in memory spills to disk.
INSERT INTO run_rows
SELECT r.* REPLACE (
    c.by_tool AS calls_by_tool, c.proposed AS proposed_calls, c.denied AS denied_calls, t.found AS traits
)
FROM (SELECT * FROM run_rows FINAL WHERE empty(traits) AND NOT deleted) AS r
JOIN (
    SELECT tenant_hash, run_id, arraySort(groupArrayArray(some)) AS found FROM (
        SELECT
            tenant_hash, run_id,
            arraySlice(arraySort(groupUniqArray(arrayStringConcat(trait, '\x1f'))), 1, 500) AS some
        FROM (
            SELECT
                tenant_hash, run_id,
                toString(if(startsWith(event, 'step') AND name != '', name, step_type)) AS title,
                startsWith(event, 'step') OR tool != '' OR error_code != '' AS searched,
                arrayJoin(arrayFilter(
                    (x, present) -> present,
                    [
                        ['tool', toString(tool), ''], ['step', title, label],
                        ['empty', if(tool != '', toString(tool), title), ''],
                        ['error', toString(error_code), ''], ['check', toString(rule), '']
                    ],
                    [
                        tool != '', searched AND (title != '' OR label != ''),
                        searched AND ifNull(result_count, 1) = 0, error_code != '', verdict = 'fail'
                    ]
                )) AS trait
            FROM event_rows WHERE searched OR verdict = 'fail'
        )
        GROUP BY tenant_hash, run_id, trait[1]
    )
    GROUP BY tenant_hash, run_id
) AS t ON r.tenant_hash = t.tenant_hash AND r.run_id = t.run_id
LEFT JOIN (
    SELECT
        tenant_hash, run_id, sumMapIf(map(last.5, 1), last.7 OR NOT last.6) AS by_tool,
        count() AS proposed, countIf(last.6) AS denied
    FROM (
        SELECT
            tenant_hash, run_id, arraySort(groupArray((began, span, succeeded, number, called, refused, ended))) AS tries,
            arrayFilter(
                (this, i) -> i = length(tries) OR (this.3 AND (tries[i + 1]).4 <= 1), tries, arrayEnumerate(tries)
            ) AS lasts
        FROM (
            SELECT
                tenant_hash, run_id, if(span_id = '', event_id, span_id) AS span,
                coalesce(nullIf(max(call_id), ''), span) AS call, max(status != '') AS ended,
                argMax(toUnixTimestamp64Micro(time) - toInt64(round(ifNull(duration_ms, 0) * 1000)), status != '') AS began,
                max(status = 'ok') AS succeeded, max(ifNull(attempt, 0)) AS number,
                toString(max(tool)) AS called, max(policy = 'deny') AS refused
            FROM event_rows
            WHERE event = 'tool_call_completed' OR (span_id != '' AND event IN ('tool_call_requested', 'policy_decision'))
            GROUP BY tenant_hash, run_id, span
        )
        GROUP BY tenant_hash, run_id, call
    ) ARRAY JOIN lasts AS last
    GROUP BY tenant_hash, run_id
) AS c ON r.tenant_hash = c.tenant_hash AND r.run_id = c.run_id
SETTINGS max_bytes_before_external_group_by = 200000000, join_algorithm = 'grace_hash', max_bytes_in_join = 200000000,
    max_threads = 2;

OPTIMIZE TABLE run_rows FINAL;
