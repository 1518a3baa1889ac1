"""The successful run that is most like a given one."""

from difflib import SequenceMatcher
from functools import cache

from hushtrace.queries.results import Run
from hushtrace.queries.scope import QueryError, Scope
from hushtrace.queries.search import lineage, outcome
from hushtrace.sinks.store import Store

_CANDIDATES = 300
_COMPARED = 100
_PATH = 60
# A repeated event is left out by its id, which costs less than FINAL.
_SHAPES = f"""SELECT run_id, min(time) AS began,
    arraySlice(arrayDistinct(arraySort(
        (digest, at) -> at, groupArrayIf(argument_digest, argument_digest != ''),
        groupArrayIf((time, step, ordinal), argument_digest != '')
    )), 1, {_PATH}) AS digests,
    arraySlice(arraySort(
        (span, at) -> at, groupArray(concat(event, step_type, name, tool)), groupArray((time, step, ordinal))
    ), 1, {_PATH}) AS path
FROM (
    SELECT run_id, time, step, ordinal, argument_digest, event, step_type, name, tool FROM event_rows
    WHERE tenant_hash = {{tenant_hash:String}} AND run_id IN {{ids:Array(String)}}
        AND event IN ('step_finished', 'model_call_completed', 'tool_call_completed', 'run_finished')
    LIMIT 1 BY run_id, event_id
) GROUP BY run_id"""


def similar(store: Store, run: Run) -> tuple[str, list[str]]:
    """Its id, and the reasons: the same first arguments, then the closest path, then the nearest time."""
    scope, top = Scope(run.tenant_hash), not run.parent_run_id
    [own] = store.query(_SHAPES, scope.parameters | {"ids": [run.run_id]}) or [{"digests": [], "path": []}]
    terms = scope.parameters | {"run": run.run_id, "profile": run.profile, "name": run.name}
    terms |= {"at": int(run.started_at.timestamp()), "first": own["digests"][:1]}
    candidates = store.query(
        f"""{lineage(scope)} SELECT run_id FROM {scope.rows("agent_runs")}
        WHERE profile = {{profile:String}} AND (profile != '' OR name = {{name:String}})
            AND run_id != {{run:String}} AND (parent_run_id = '') = {top} AND NOT loop
            AND {outcome(scope, top)} = 'successful'
        ORDER BY run_id NOT IN (
            SELECT run_id FROM {scope.rows("event_rows")} WHERE argument_digest IN {{first:Array(String)}}
        ), abs(toUnixTimestamp(started_at) - {{at:Int64}}), run_id LIMIT {_CANDIDATES}""",
        terms,
    )
    rows = store.query(
        f"""{_SHAPES} ORDER BY NOT has({{first:Array(String)}}, digests[1]),
            abs(toUnixTimestamp(began) - {{at:Int64}}), run_id LIMIT {_COMPARED}""",
        terms | {"ids": [row["run_id"] for row in candidates]},
    )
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
