"""Findings that were raised elsewhere, and came as `rule_fired` events. Each is a function of its event."""

from collections.abc import Iterator
from decimal import Decimal

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.processors.findings import Fired
from hushtrace.rules.budgets import plain
from hushtrace.sinks.columns import rows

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
        # The prefix keeps an event's id apart from the keys of rules that run in the worker.
        yield owner, Fired(rule, f"fired:{id}", mode or "observe", time, orjson.dumps(evidence).decode())
