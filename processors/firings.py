"""Findings raised elsewhere, as `rule_fired` events and failed checks. Each follows from its event."""

from collections.abc import Iterator
from decimal import Decimal

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.processors.findings import CHECK, FIRED, Fired
from hushtrace.rules.budgets import plain
from hushtrace.sinks.columns import column, rows

_EVIDENCE = ("scope", "measure", "threshold", "observed", "unknown_calls", "step")


def firings(table: pa.Table) -> Iterator[tuple[int, Fired]]:
    """Each firing among the events, with the `owner` of its row."""
    fired = table.filter(pc.equal(table["event"], "rule_fired"))
    if not fired:
        return
    for owner, rule, id, mode, time, *values in rows(
        fired, "owner", "rule", "event_id", "mode", "end", *_EVIDENCE
    ):
        evidence = {
            name: plain(value) if isinstance(value, Decimal) else value
            for name, value in zip(_EVIDENCE, values, strict=True)
            if value not in (None, "")
        }
        yield owner, Fired(rule, FIRED + id, mode or "observe", time, orjson.dumps(evidence).decode())


def failed_checks(table: pa.Table) -> Iterator[tuple[int, Fired]]:
    """Each of the application's own checks that failed, with the `owner` of its row."""
    if "verdict" not in table.column_names:
        return
    failed = table.filter(pc.equal(column(table, "verdict"), "fail"))
    for owner, rule, id, mode, time, version, reason, claims, step in rows(
        failed, "owner", "rule", "event_id", "mode", "end", "rule_version", "reason", "claims", "step"
    ):
        grounds = {"version": version, "reason": reason, "claims": dict(sorted(claims or ())), "step": step}
        evidence = {name: value for name, value in grounds.items() if value not in (None, "", {})}
        yield owner, Fired(rule, CHECK + id, mode or "observe", time, orjson.dumps(evidence).decode())
