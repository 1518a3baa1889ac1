"""Bills and results in the store, beside the ledger, which is only ever read."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date

from hushtrace.jobs.reconciliation.bills import Bill, summed
from hushtrace.jobs.reconciliation.causes import Recorded
from hushtrace.jobs.reconciliation.compare import LedgerDay, compare
from hushtrace.jobs.reconciliation.results import Comparison, Reconciliation
from hushtrace.queries.scope import Scope
from hushtrace.sinks.store import Store

_Key = tuple[str, date, str]
_LEDGER = """
SELECT
    toString(toDate(l.time, 'UTC')) AS day,
    l.provider AS provider,
    l.model AS model,
    sum(l.dropped_usage) AS dropped,
    coalesce(sum(l.cost_usd), 0) AS amount,
    -- A provider neither counts nor bills a request that it refused.
    countIf(l.kind = 'model' AND (l.usage != 'unavailable' OR l.state != 'failed')) AS calls,
    count(l.cost_usd) AS priced,
    countIf(l.cost_usd IS NULL AND l.usage = 'unavailable' AND l.state NOT IN ('failed', 'uncertain'))
        AS calls_without_usage,
    countIf(l.cost_usd IS NULL AND l.usage != 'unavailable') AS unpriced_calls,
    countIf(l.cost_usd IS NULL AND l.usage = 'unavailable' AND l.state = 'uncertain') AS uncertain_calls,
    sum(l.input_tokens) AS input_tokens,
    sum(l.output_tokens) AS output_tokens,
    sum(l.cache_read_tokens) AS cache_read_tokens,
    sum(l.cache_write_tokens) AS cache_write_tokens
FROM cost_ledger AS l
WHERE l.kind IN ('model', 'dropped') AND toDate(l.time, 'UTC') BETWEEN {first:Date} AND {last:Date}
GROUP BY day, provider, model, l.kind
ORDER BY day, provider, model
"""


def save(store: Store, bills: Sequence[Bill]) -> int:
    """Each bill replaces the one of its provider, day and report. Returns how many were new or changed."""
    values: dict[_Key, object] = {
        (bill.provider, bill.day, bill.report): [line.model_dump(mode="json") for line in summed(bill.lines)]
        for bill in bills
    }
    return _replace(store, values)


def reconcile(store: Store, days: Mapping[str, Collection[date]], tolerance: str) -> Reconciliation:
    """Compare the saved bills of these providers' days with the ledger, and keep the result."""
    wanted = {(provider, day) for provider, own in days.items() for day in own}
    dates = [day for _, day in wanted]
    bills = [
        Bill.model_validate({"provider": provider, "day": day, "report": part, "lines": json.loads(value)})
        for (provider, day, part), value in _stored(store, dates).items()
        if part != "result" and (provider, day) in wanted
    ]
    result = compare(bills, _ledger(store, dates), tolerance)
    values: dict[_Key, list[object]] = {(bill.provider, bill.day, "result"): [] for bill in bills}
    for row in result.rows:
        values[row.provider, row.day, "result"].append(row.model_dump(mode="json"))
    _replace(store, values)
    return result


def results(store: Store, scope: Scope) -> list[Comparison]:
    """What the latest reconciliation found of each day that the scope's period touches, for every tenant."""
    sql = """SELECT value FROM (
            SELECT value, toInt64(toUnixTimestamp(day, 'UTC')) * 1000000 AS start
            FROM reconciliation_days FINAL WHERE part = 'result'
        ) WHERE start + 86400000000 > {since:Int64} AND ({until:Int64} = 0 OR start < {until:Int64})"""
    rows = store.query(sql, scope.parameters)
    return [Comparison(**entry) for row in rows for entry in json.loads(row["value"])]


def _span(days: Collection[date]) -> dict[str, date]:
    return {"first": min(days, default=date(2000, 1, 1)), "last": max(days, default=date(2000, 1, 1))}


def _stored(store: Store, days: Collection[date]) -> dict[_Key, str]:
    sql = """SELECT provider, toString(day) AS date, part, value FROM reconciliation_days FINAL
        WHERE day BETWEEN {first:Date} AND {last:Date}"""
    rows = store.query(sql, _span(days))
    return {(row["provider"], date.fromisoformat(row["date"]), row["part"]): row["value"] for row in rows}


def _replace(store: Store, values: Mapping[_Key, object]) -> int:
    stored = _stored(store, [day for _, day, _ in values])
    rows = [
        {"provider": key[0], "day": key[1], "part": key[2], "version": time.time_ns(), "value": text}
        for key, value in values.items()
        if (text := json.dumps(value)) != stored.get(key)
    ]
    store.insert_rows("reconciliation_days", rows)
    return len(rows)


def _ledger(store: Store, days: Collection[date]) -> dict[date, LedgerDay]:
    ledger: dict[date, LedgerDay] = defaultdict(LedgerDay)
    for row in store.query(_LEDGER, _span(days)):
        day = ledger[date.fromisoformat(row.pop("day"))]
        day.dropped += row.pop("dropped")
        key = row.pop("provider"), row.pop("model")
        if row["calls"] or row["amount"]:
            day.calls[key] = Recorded(**row)
    return ledger
