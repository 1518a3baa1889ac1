"""Read well-formed JSON Lines straight into columns, at a third of the cost of one event at a time.

The checks are read off the contract's JSON Schema. This path only ever says yes: whatever it cannot
vouch for goes line by line through pydantic, which has the last word and gives the reasons.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pydantic import TypeAdapter

from hushtrace.schemas.catalog import FIELDS, MODELS, USAGE_FIELDS
from hushtrace.schemas.fields import Privacy
from hushtrace.sinks.columns import EVENT_TYPES, TIME, storable

ENDINGS = [kind for kind, model in MODELS.items() if "status" in model.__annotations__]
_COMPLETE = ("event", "event_id", "time", "schema_version")
"""What admission would otherwise have to fill in, with `status` on an ending."""
_RFC_3339 = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)$"
_RULES: dict[str, dict[str, Any]] = {
    name: TypeAdapter(spec.annotation).json_schema()
    for name, spec in FIELDS.items()
    if spec.type in (str, int, float, bool) and spec.privacy not in (Privacy.CONTENT, Privacy.REASONING)
}
_RULES |= {"event": {"enum": list(MODELS)}, "time": {"pattern": _RFC_3339}, "event_id": _RULES["run_id"]}


class BulkReader:
    def __init__(self) -> None:
        self._fields: frozenset[str] = frozenset()
        self.expect((*_COMPLETE, "run_id", "tenant_hash"))

    def expect(self, fields: Iterable[str]) -> None:
        """Read these fields too from now on. Each costs time on every line, so none is read unasked."""
        self._fields = known = self._fields.union(fields).intersection(_RULES)
        types = {name: pa.string() if name == "time" else EVENT_TYPES[name] for name in sorted(known)}
        usage = {name: types.pop(name) for name in USAGE_FIELDS if name in types}
        layout = pa.schema(types | ({"usage": pa.struct(usage)} if usage else {}))
        self._options = pyarrow.json.ParseOptions(layout, unexpected_field_behavior="error")

    def read(self, text: bytes, lines: int) -> pa.Table | None:
        """The events as columns, if every line is one complete and valid event."""
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        try:
            table = pyarrow.json.read_json(pa.BufferReader(text), reading, self._options)
            if b"\\" in text or not text.isascii():
                table.validate(full=True)  # Arrow's reader lets broken UTF-8 through.
            columns = {name: table[name].chunk(0) for name in table.column_names}
            columns = {name: column for name, column in columns.items() if column.null_count < lines}
            if table.num_rows != lines or not _fits_kinds(columns):
                return None
            if usage := columns.pop("usage", None):
                columns |= zip(usage.type.names, usage.flatten(), strict=True)
            if not all(_fits(column, _RULES[name]) for name, column in columns.items()):
                return None
            return pa.table(columns | {"time": storable(columns["time"].cast(TIME))})
        except pa.ArrowInvalid:
            return None


def _fits_kinds(columns: dict[str, pa.Array]) -> bool:
    """Whether each event has every field that its kind needs, and none that belongs to another."""
    if any(name not in columns or columns[name].null_count for name in _COMPLETE):
        return False
    counts = [([], "count_all"), *((name, "count") for name in columns if name != "event")]
    present = {name: pc.true_unless_null(column) for name, column in columns.items()}
    kinds = pa.table(present | {"event": columns["event"]}).group_by("event", use_threads=False)
    for row in kinds.aggregate(counts).to_pylist():
        kind, total = row.pop("event"), row.pop("count_all")
        if (model := MODELS.get(kind)) is None:
            return False
        needed = (model.__required_keys__ - {"event"}) | ({"status"} if kind in ENDINGS else set())
        given = {name.removesuffix("_count") for name, count in row.items() if count}
        if given - model.__annotations__.keys() or any(row.get(f"{name}_count") != total for name in needed):
            return False
    return True


def _fits(column: pa.Array, rule: dict[str, Any]) -> bool:
    if "enum" in rule:
        return set(column.unique().drop_null().to_pylist()) <= set(rule["enum"])
    if "pattern" in rule:
        return pc.all(pc.match_substring_regex(column, rule["pattern"])).as_py() is not False
    if "maxLength" in rule:
        return _within(pc.binary_length(column), rule.get("minLength", 0), rule["maxLength"])
    if "maximum" in rule:
        is_number = pc.any(pc.is_nan(column)).as_py() is not True
        return is_number and _within(column, rule["minimum"], rule["maximum"])
    return bool(rule["type"] == "boolean")


def _within(column: pa.Array, least: float, most: float) -> bool:
    low, high = pc.min_max(column).as_py().values()
    return low is None or least <= low <= high <= most
