"""The successful run that is most like a given one."""

from difflib import SequenceMatcher
from functools import cache

from hushtrace.queries.results import Run
from hushtrace.queries.scope import QueryError, Scope
from hushtrace.queries.search import lineage, outcome
from hushtrace.sinks.store import Store

_NEAREST = 20_000
_COMPARED = 100
_PATH = 60


def similar(store: Store, run: Run) -> tuple[str, list[str]]:
    """Its id, and the reasons: the same first arguments, then the closest path, then the nearest time."""
    scope, top = Scope(run.tenant_hash), not run.parent_run_id
    rows = store.query(
        f"""{lineage(scope)}, shapes AS (
            SELECT run_id, min(time) AS began,
                arraySlice(arrayDistinct(arraySort(
                    (digest, at) -> at, groupArrayIf(argument_digest, argument_digest != ''),
                    groupArrayIf((time, step, ordinal), argument_digest != '')
                )), 1, {_PATH}) AS digests,
                arraySlice(arraySort(
                    (span, at) -> at, groupArray(concat(event, step_type, name, tool)),
                    groupArray((time, step, ordinal))
                ), 1, {_PATH}) AS path
            FROM {scope.rows("agent_events")}
            WHERE event IN ('step_finished', 'model_call_completed', 'tool_call_completed', 'run_finished')
            AND (run_id = {{run:String}} OR run_id IN (
                SELECT run_id FROM {scope.rows("agent_runs")}
                WHERE profile = {{profile:String}} AND (profile != '' OR name = {{name:String}})
                    AND (parent_run_id = '') = {top} AND NOT loop
                    AND {outcome(scope, top)} = 'successful'
                ORDER BY abs(toUnixTimestamp(started_at) - {{at:Int64}}), run_id LIMIT {_NEAREST}
            ))
            GROUP BY run_id
        )
        SELECT run_id, digests, path FROM shapes
        ORDER BY run_id != {{run:String}},
            digests[1] != (SELECT max(digests[1]) FROM shapes WHERE run_id = {{run:String}}),
            abs(toUnixTimestamp(began) - {{at:Int64}}), run_id
        LIMIT {_COMPARED + 1}""",
        scope.parameters
        | {
            "run": run.run_id,
            "profile": run.profile,
            "name": run.name,
            "at": int(run.started_at.timestamp()),
        },
    )
    own = rows.pop(0) if rows and rows[0]["run_id"] == run.run_id else {"digests": [], "path": []}
    if not rows:
        raise QueryError("This tenant has no other successful run of this profile; name a second run")

    @cache
    def closeness(path: tuple[str, ...]) -> float:
        return SequenceMatcher(None, own["path"], path, autojunk=False).ratio()

    ranks = [
        (
            bool(own["digests"]) and row["digests"][:1] == own["digests"][:1],
            closeness(tuple(row["path"])),
            len({*row["digests"]} & {*own["digests"]}),
        )
        for row in rows
    ]
    same_input, alike, _ = best = max(ranks)
    return rows[ranks.index(best)]["run_id"], [
        "it succeeded, with the same tenant and profile",
        "its first call had the same arguments" if same_input else "no candidate is known to share the input",
        f"its path is {alike:.0%} alike, the closest of {sum(rank[0] == same_input for rank in ranks)}",
    ]
