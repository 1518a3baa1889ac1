"""A period's spend in total, over time, by one dimension and on failed runs, in one pass over the ledger."""

from dataclasses import dataclass
from typing import Any

from hushtrace.pricing.rate_card import RateCard
from hushtrace.queries import costs
from hushtrace.queries.family import is_top
from hushtrace.queries.results import Cost
from hushtrace.queries.scope import Scope
from hushtrace.queries.tree import TOKENS
from hushtrace.sinks.store import Store

_FAILED = "status IN ('error', 'limit', 'abandoned')"
_OF_RUNS = {"profile": "profile", "release": "release", "subject": "subject_hash", "run": "run_id"}
_COUNTED = _OF_RUNS | {"tenant": "tenant_hash"}
_MOST_BUCKETS = 2000
_SUMS = (
    *TOKENS, "model_calls", "retries", "calls_without_usage", "unpriced_calls", "dropped_calls", "cost_usd",
    "unlinked_usd", "unlinked_calls", "model_cached", "model_input",
)  # fmt: skip
_ADDED_UP = ", ".join(
    [f"sum(c.{name}) AS {name}" for name in _SUMS]
    + [f"toBool(min(c.{name})) AS {name}" for name in ("usage_complete", "cost_complete")]
    + [
        f"if(sum(c.{name}) = 0 AND count(c.{name}) < count(), NULL, sum(c.{name})) AS {name}"
        for name in ("provider_usd", "tool_usd", "retry_usd", "loop_usd")
    ]
)


@dataclass
class Spending:
    """Money is as in `costs`. Runs are those that began in the period, and belong to no model or tool."""

    total: Cost | None
    over_time: dict[str, Cost]
    groups: list[Cost]
    """The dearest, each with its value under the dimension's name."""
    failed: dict[str, Cost]
    """By how the top-level run ended."""


def spending(store: Store, card: RateCard, scope: Scope, unit: str, by: str, limit: int) -> Spending:
    names = [by, "tenant"] if by == "run" else [by]
    keys = ", ".join(names)
    # Unless the dimension is a run's, only failed runs need joining.
    runs = f"(SELECT * FROM {scope.rows('agent_runs')} WHERE {1 if by in _OF_RUNS else _FAILED})"
    figures = f"""if(r.{_FAILED}, toString(r.status), '') AS ending,
        sum(l.dropped_usage) AS dropped_calls, {costs.TOTALS}, {costs.PARTS}"""
    cells = f"{costs.joined(scope, [unit, *names], figures, [], runs)} {costs.loops(scope)}"
    rows = store.query(
        f"""SELECT {unit}, {keys}, ending, {_ADDED_UP},
            grouping({unit}) + 2 * grouping({by}) + 4 * grouping(ending) AS part
        FROM ({cells} GROUP BY {unit}, {keys}, ending) AS c
        GROUP BY GROUPING SETS ((), ({unit}), ({keys}), (ending))
        ORDER BY cost_usd DESC, {keys} LIMIT {_MOST_BUCKETS} BY part""",
        scope.parameters,
    )
    # A bit of `part` is set for each key that the row is summed over.
    parts: dict[int, list[dict[str, Any]]] = {part: [] for part in (7, 6, 5, 3)}
    for row in rows:
        parts[row["part"]].append(costs.NOTHING | row)
    totals, times, groups, endings = parts.values()
    totals, groups = totals if times else [costs.NOTHING.copy()], groups[:limit]
    _count_runs(store, scope, totals[0], groups, by)
    for among, grain in ((totals, []), (groups, names)):
        shown = {tuple(row[name] for name in grain): row for row in among}
        bills = costs.billed(store, card, scope, grain, list(shown) if grain else ())
        for group, row in shown.items():
            row.update(bills.get(group, {}))
    return Spending(
        total=_cost(totals[0]) if times or totals[0]["runs"] else None,
        over_time={row[unit]: _cost(row) for row in times},
        groups=list(map(_cost, groups)),
        failed={row["ending"]: _cost(row) for row in endings if row["ending"]},
    )


def _cost(row: dict[str, Any]) -> Cost:
    return Cost(**costs.with_per_run({"dropped_calls": 0} | row))


def _count_runs(
    store: Store, scope: Scope, total: dict[str, Any], groups: list[dict[str, Any]], by: str
) -> None:
    column = _COUNTED.get(by, "''")
    counted = store.query(
        f"""SELECT if({column} IN {{shown:Array(String)}}, toString({column}), NULL) AS value,
            count() AS runs, countIf(status = 'ok') AS successful_runs
        FROM {scope.rows("agent_runs", "started_at")} WHERE status != 'dropped' AND {is_top(scope)}
        GROUP BY value""",
        scope.parameters | {"shown": [row[by] for row in groups if by in _COUNTED]},
    )
    by_value = {row.pop("value"): row for row in counted}
    total.update({name: sum(row[name] for row in counted) for name in ("runs", "successful_runs")})
    for row in groups:
        row.update(by_value.get(row[by], {}))
