"""Redact a batch: search whole columns, and clean only the values that the search turns up."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.fields import Privacy

_NESTED = frozenset(
    name for name, spec in FIELDS.items() if spec.type is dict and spec.privacy is not Privacy.SAFE
)
_TEXT = frozenset(
    name for name, spec in FIELDS.items() if spec.type is str and spec.privacy is not Privacy.SAFE
)


def redact_nested(
    events: list[dict[str, Any]], fields: set[str], redactor: Redactor, keyring: Keyring
) -> None:
    """Clean the events' maps in place, before they become columns."""
    for field in fields & _NESTED:
        for event in events:
            if entries := event.get(field):
                event[field] = redactor.clean(field, entries, keyring.by_hash(event["tenant_hash"]))
    if "usage" in fields:
        for event in events:
            if (usage := event.get("usage")) and usage.get("units"):
                usage["units"] = redactor.clean(
                    "units", usage["units"], keyring.by_hash(event["tenant_hash"])
                )


def redact_columns(table: pa.Table, redactor: Redactor, keyring: Keyring) -> pa.Table:
    table = _redact_tenants(table, redactor, keyring)
    tenants = table["tenant_hash"]
    # The run's id comes first, since its stored form chooses the key.
    for field in sorted(_TEXT.intersection(table.column_names) - {"tenant_hash"}, key="run_id".__ne__):
        column = table[field].chunk(0)
        if suspects := _suspects(column, field, redactor):
            rows = pc.is_in(column, pa.array(suspects))
            owners = tenants.filter(rows).to_pylist()
            keys = (
                map(keyring.for_run, owners, table["run_id"].filter(rows).to_pylist())
                if keyring.has_pins
                else map(keyring.by_hash, owners)
            )
            pairs = list(zip(column.filter(rows).to_pylist(), keys, strict=True))
            clean = {pair: redactor.clean(field, *pair) for pair in set(pairs)}
            column = pc.replace_with_mask(
                column, rows, pa.array([clean[pair] for pair in pairs], pa.string())
            )
            table = table.set_column(table.column_names.index(field), field, column)
    return table


def _redact_tenants(table: pa.Table, redactor: Redactor, keyring: Keyring) -> pa.Table:
    """A tenant's pseudonym that holds personal data or a credential is really its name."""
    column = table["tenant_hash"].chunk(0)
    names = [
        text
        for text in _suspects(column, "tenant_hash", redactor)
        if redactor.clean("tenant_hash", text, keyring.by_hash(text)) != text
    ]
    if not names:
        return table
    pseudonyms = pa.array([keyring.tenant(name).tenant_hash for name in names])
    column = pc.coalesce(pseudonyms.take(pc.index_in(column, pa.array(names))), column)
    return table.set_column(table.column_names.index("tenant_hash"), "tenant_hash", column)


def _suspects(column: pa.Array, field: str, redactor: Redactor) -> list[str]:
    values = column.unique().drop_null() if field != "event_id" else column
    if trusted := redactor.trusted(field):
        values = values.filter(pc.invert(pc.match_substring_regex(values, trusted)))
    return redactor.suspects(field, values.to_pylist()) if len(values) else []
