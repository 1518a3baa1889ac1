"""Events and derived rows as Arrow tables, which is how ClickHouse takes them fastest."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AwareDatetime

from hushtrace.schemas.catalog import FIELDS, USAGE_FIELDS

TIME = pa.timestamp("us", "UTC")
MONEY = pa.decimal128(38, 18)
MONEY_STEP = Decimal(1).scaleb(-MONEY.scale)
_EARLIEST, _LATEST = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 10**6 for year in (1972, 2100))
_TYPES: dict[Any, pa.DataType] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    Decimal: MONEY,
    Decimal | None: MONEY,
    AwareDatetime: TIME,
    datetime: TIME,
    dict: pa.map_(pa.string(), pa.string()),
}
EVENT_TYPES = {name: _TYPES[spec.type] for name, spec in FIELDS.items()} | {
    "units": pa.map_(pa.string(), pa.int64())
}
_USAGE = pa.struct({name: EVENT_TYPES[name] for name in USAGE_FIELDS})
_TIMES = ("time", "started_at", "last_event_at", "received_at")


def event_table(events: Sequence[Mapping[str, Any]], fields: Collection[str]) -> pa.Table:
    """The given fields as columns, with `usage` flattened and times held to what ClickHouse can store."""
    layout = pa.struct({name: _USAGE if name == "usage" else EVENT_TYPES[name] for name in fields})
    columns = dict(zip(fields, pa.array(events, layout).flatten(), strict=True))
    if "usage" in columns:
        columns |= zip(USAGE_FIELDS, columns.pop("usage").flatten(), strict=True)
    times = pc.max_element_wise(columns["time"].cast(pa.int64()), _EARLIEST)
    columns["time"] = pc.min_element_wise(times, _LATEST).cast(TIME)
    return pa.table(columns)


def row_table(rows: Sequence[Any]) -> pa.Table:
    """Named tuples of one class as columns. Times may be Unix microseconds."""
    if not rows:
        return pa.table({})
    hints = type(rows[0]).__annotations__
    types = [TIME if name in _TIMES else _TYPES[hint] for name, hint in hints.items()]
    return pa.table(list(map(pa.array, zip(*rows, strict=True), types)), list(hints))


def micros(table: pa.Table, column: str) -> list[int]:
    times: list[int] = table[column].cast(TIME).cast(pa.int64()).to_pylist()
    return times
