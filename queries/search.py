"""Finding runs. Hot spots share this SQL, so that the filter of each lists the runs that it counted."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from hushtrace.queries.family import has_trait, is_top, with_heirs
from hushtrace.queries.results import Run
from hushtrace.queries.scope import QueryError, Scope
from hushtrace.schemas.calibrations import JUDGE_PROFILE
from hushtrace.schemas.times import micros

Outcome = Literal["failed", "successful"]
Status = Literal["ok", "error", "cancelled", "limit", "running", "abandoned", "dropped"]
_RUN_COLUMNS = {
    "request": "request_id",
    "trace": "trace_id",
    "conversation": "conversation_id",
    "profile": "profile",
    "release": "release",
    "status": "status",
}
_IDS = ("run_id", "request_id", "trace_id", "conversation_id", "subject_hash")
_FIELDS = _RUN_COLUMNS | {"error": "error_code", "step": "name", "empty": "name", "finding": "rule"}


@dataclass(frozen=True)
class RunFilter:
    """What a run must have. Every condition that is given holds."""

    id: str | None = None
    """Of the run, its request, trace, conversation or subject."""
    request: str | None = None
    trace: str | None = None
    conversation: str | None = None
    profile: str | None = None
    release: str | None = None
    status: Status | None = None
    outcome: Outcome | None = None
    tool: str | None = None
    step: str | None = None
    label: str | None = None
    empty: str | None = None
    error: str | None = None
    finding: str | None = None
    top_level: bool = False
    """Leave sub-agents out, and count what they did as their top-level run's."""


def lineage(scope: Scope) -> str:
    """Opens a query with the `heirs` of the top-level runs that began in the scope."""
    return with_heirs(scope, scope.rows("agent_runs", "started_at"))


def _having(condition: str, top_level: bool) -> str:
    below = f" OR (tenant_hash, run_id) IN (SELECT tenant_hash, top_id FROM heirs WHERE {condition})"
    return f"({condition}{below * top_level})"


def outcome_of(checked: str) -> str:
    """SQL for a run's `Outcome`, or for empty text if it has none: it is running, cancelled or a judge's."""
    ended = "status IN ('error', 'limit', 'abandoned')"
    judging = f"profile = '{JUDGE_PROFILE}'"
    return f"multiIf({judging}, '', {ended} OR {checked}, 'failed', status = 'ok', 'successful', '')"


def outcome(scope: Scope, top_level: bool) -> str:
    """`outcome_of` a row of `agent_runs`. With `top_level` it needs `lineage`."""
    return outcome_of(_having(has_trait("check"), top_level))


def judged(scope: Scope) -> str:
    """The top-level runs that have an `outcome`. Needs `lineage`."""
    return f"""(SELECT *, {outcome(scope, True)} AS outcome FROM {scope.rows("agent_runs", "started_at")}
    WHERE {is_top(scope)} AND outcome != '')"""


def matching(
    scope: Scope, wanted: RunFilter, stored: Callable[[str, str], set[str]]
) -> tuple[str, dict[str, Any]]:
    """A subquery for the runs that match, and its parameters.

    `stored(field, value)` gives the forms in which a value may have been kept.
    """
    given = {name: value for name, value in asdict(wanted).items() if isinstance(value, str)}
    if blank := [name for name, value in given.items() if not value]:
        raise QueryError(f"The filter `{blank[0]}` is empty")

    def among(name: str, column: str = "") -> str:
        return f"{column or name} IN {{by_{name}:Array(String)}}"

    top = wanted.top_level
    tests = [among(name, column) for name, column in _RUN_COLUMNS.items() if name in given]
    arrays = {name: f"{{by_{name}:Array(String)}}" for name in given}
    for kind in ("tool", "step", "empty", "error"):
        # A step and a label describe one span.
        asked = arrays.get(kind, ""), arrays.get("label", "") if kind == "step" else ""
        if any(asked):
            tests.append(_having(has_trait(kind, *asked), top))
    if wanted.id:
        tests.append(f"({' OR '.join(among('id', column) for column in _IDS)})")
    if wanted.finding:
        found = f"SELECT tenant_hash, run_id FROM {scope.rows('findings')} WHERE {among('finding', 'rule')}"
        tests.append(_having(f"(tenant_hash, run_id) IN ({found})", top))
    if wanted.outcome:
        tests.append(among("outcome", outcome(scope, top)))
    if top:
        tests.append(is_top(scope))
    sql = f"""({lineage(scope) if top else ""} SELECT * FROM {scope.rows("agent_runs", "started_at")}
    WHERE {" AND ".join(tests) or 1})"""
    values = {}
    for name, value in given.items():
        forms = values[f"by_{name}"] = [value]
        for field in _IDS if name == "id" else [_FIELDS.get(name, name)]:
            written = value.lower().replace("-", "") if field == "trace_id" else value
            forms += [written, *stored(field, written)]
    return sql, values


def cursor(run: Run) -> str:
    """The `after` of the page that follows this run."""
    return f"{micros(run.started_at)} {run.tenant_hash} {run.run_id}"


def following(after: str | None) -> tuple[str, dict[str, Any]]:
    """A condition for the runs that are listed after a `cursor`, and its parameters."""
    if after is None:
        return "1", {}
    if not (parts := re.fullmatch(r"([0-9]{1,18}) (\S+) (.+)", after)):
        raise QueryError("`after` is not the cursor of a run")
    sql = """(-toUnixTimestamp64Micro(started_at), run_id, tenant_hash)
        > (-{after_time:Int64}, {after_run:String}, {after_tenant:String})"""
    return sql, {"after_time": int(parts[1]), "after_tenant": parts[2], "after_run": parts[3]}
