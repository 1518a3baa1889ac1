"""Redact a batch: search whole columns, and clean only the values that the search turns up."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.catalog import FIELDS, USAGE_FIELDS
from hushtrace.schemas.fields import Privacy
from hushtrace.sinks.columns import event_table

_ONE_BY_ONE = frozenset(
    name
    for name, spec in FIELDS.items()
    if spec.privacy in (Privacy.ATTRIBUTES, Privacy.REFERENCES, Privacy.CONTENT, Privacy.REASONING)
)
_SEARCHED = frozenset(name for name, spec in FIELDS.items() if spec.privacy is not Privacy.SAFE) - _ONE_BY_ONE


def redact(events: list[dict[str, Any]], redactor: Redactor, keyring: Keyring) -> pa.Table:
    """Clean the events in place, and return them as columns."""

    def clean(event: dict[str, Any], field: str) -> bool:
        holder = event["usage"] if field in USAGE_FIELDS else event
        value = holder[field]
        holder[field] = redactor.clean(field, value, keyring.by_hash(event["tenant_hash"]))
        return bool(holder[field] != value)

    fields = set().union(*events)
    for field in fields & _ONE_BY_ONE:
        for event in events:
            if event.get(field) is not None:
                clean(event, field)
    table, changed = event_table(events, fields), False
    for field in _SEARCHED.intersection(table.column_names) - {"tenant_hash"}:
        for row in _suspects(table[field].chunk(0), field, redactor):
            changed |= clean(events[row], field)
    return event_table(events, fields) if changed else table


def _suspects(column: pa.Array, field: str, redactor: Redactor) -> list[int]:
    values = column.unique().drop_null()
    if trusted := redactor.trusted(field):
        values = values.filter(pc.invert(pc.match_substring_regex(values, trusted)))
    suspects = redactor.suspects(field, values.to_pylist()) if len(values) else []
    if not suspects:
        return []
    rows: list[int] = pc.indices_nonzero(pc.is_in(column, pa.array(suspects))).to_pylist()
    return rows
