"""Label files: JSON Lines, or CSV as a spreadsheet saves it."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hushtrace.rules.agreement import Item
from hushtrace.rules.labels import canonical, folded
from hushtrace.schemas.tables import HEADER_WITHIN, BadTable, find_table

MAX_BYTES = 256 * 2**20
_ABSENT = {"", "null", "nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum|summe|gesamt")
_DOUBTFUL = {"none", "n/a", "na", "-", "--", "—", "?"}
_NO_WORD = re.compile(r"-?[\d.]+|true|false")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_Rows = list[tuple[int, list[str]]]
"""Line numbers, each with the cells of the columns that were asked for."""


class BadLabels(ValueError):
    """The message names the cause, and the fix if there is one."""


@dataclass(frozen=True)
class Columns:
    human: str
    judge: str
    by: Sequence[str] = ()
    baseline: str | None = None


def read_items(
    path: Path, columns: Columns, missing: Collection[str] = (), labels: Collection[str] = ()
) -> list[Item]:
    """`missing` and `labels` settle words such as `n/a`, which could be either. Raises `BadLabels`."""
    scorers = [columns.human, columns.judge, *filter(None, [columns.baseline])]
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadLabels(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        rows = (_json_rows if text.lstrip().startswith("{") else _csv_rows)(text, [*scorers, *columns.by])
        label = _meanings(rows, len(scorers), {*map(canonical, missing)}, {*map(canonical, labels)})
    except OSError as error:
        raise BadLabels(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadLabels(f"{path} is not UTF-8; save it as CSV UTF-8") from None
    except (BadLabels, BadTable) as error:
        raise BadLabels(f"{path}: {error}") from None
    width = len(scorers)
    spellings = [_spellings([cells[width + at] for _, cells in rows]) for at in range(len(columns.by))]
    return [
        Item(tuple(map(dict.__getitem__, spellings, cells[width:])), *map(label.__getitem__, cells[:width]))
        for _, cells in rows
    ]


def _meanings(rows: _Rows, width: int, missing: set[str], labels: set[str]) -> dict[str, str | None]:
    """Each cell's label. A doubtful word that only judges use is a disagreement under either reading."""
    absent = _ABSENT - labels | missing | {""}
    human = {canonical(cell) for cell in {cells[0] for _, cells in rows}} - absent
    if not human:
        raise BadLabels("no row has a human label")
    doubtful = _DOUBTFUL - labels
    if "none" in human and not all(map(_NO_WORD.fullmatch, human - _DOUBTFUL)):
        doubtful.discard("none")
    if unsettled := human & doubtful:
        line, word = next((line, cells[0]) for line, cells in rows if canonical(cells[0]) in unsettled)
        raise BadLabels(
            f"line {line}: the human label {word!r} could be a label or the lack of one; "
            f"pass --label={word!r} or --missing={word!r}"
        )
    absent |= doubtful
    cells = {cell for _, cells in rows for cell in cells[:width]}
    return {cell: None if canonical(cell) in absent else canonical(cell) for cell in cells}


def _spellings(cells: list[str]) -> dict[str, str]:
    """One name for each slice: its commonest spelling. It stays text, as release 1.10 is not 1.1."""
    counts = Counter(cells)
    names: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        names.setdefault(folded(cell), " ".join(cell.split()))
    return {cell: names[folded(cell)] for cell in counts}


@cache
def _key(name: str) -> str:
    return re.sub(r"[ _-]+", "_", folded(name))


def _places(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    places = []
    for name in wanted:
        alike = [at for at, cell in enumerate(header) if _key(cell) == _key(name)]
        if not alike:
            raise BadLabels(f"no column is named {name!r}; there are {', '.join(header)[:300]}")
        if len(alike) > 1:
            raise BadLabels(f"several columns are named {name!r}; rename all but one")
        places += alike
    return places


def _csv_rows(text: str, wanted: Sequence[str]) -> _Rows:
    keys = set(map(_key, wanted))
    # The second search finds the line that was meant as the header, to say what it lacks.
    table = find_table(text, lambda cells: keys <= set(map(_key, cells))) or find_table(
        text, lambda cells: bool(keys & set(map(_key, cells)))
    )
    if table is None:
        raise BadLabels(
            f"no header with {', '.join(wanted)} in the first {HEADER_WITHIN} lines; "
            "expected CSV, or JSON Lines with one object a line"
        )
    places, rows = _places(table.header, wanted), []
    firsts = Counter(folded(cells[0]) for _, cells in table.rows)
    for line, cells in table.rows:
        # A total or a footnote is no item. A slice of that name would have other rows.
        if firsts[folded(cells[0])] == 1 and places[0] and (_TOTAL.fullmatch(cells[0]) or not any(cells[1:])):
            continue
        # An unclosed quotation mark swallows the lines after it, which would vanish from the count.
        if "\n" in cells[-1] and _swallowed(cells[-1], table.separator, len(table.header)):
            raise BadLabels(f"a quotation mark before line {line} is never closed")
        rows.append((line, [cells[at] if at < len(cells) else "" for at in places]))
    return [(line, cells) for line, cells in rows if any(cells)]


def _swallowed(cell: str, separator: str, width: int) -> bool:
    return all(line.count(separator) == width - 1 for line in cell.splitlines()[1:] if line)


def _json_rows(text: str, wanted: Sequence[str]) -> _Rows:
    rows, keys = [], list(map(_key, wanted))
    seen: dict[str, None] = {}
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            given = _JSON.decode(source).items()
        except (ValueError, AttributeError, RecursionError):
            raise BadLabels(f"line {line} is not one JSON object") from None
        record = {_key(name): value for name, value in given}
        if len(record) < len(given):
            _places([name for name, _ in given], [name for name in wanted if _key(name) in record])
        seen.update(dict.fromkeys(record))
        rows.append((line, [_cell(record.get(key), line) for key in keys]))
    _places(list(seen), wanted)
    return [(line, cells) for line, cells in rows if any(cells)]


def _cell(value: Any, line: int) -> str:
    if isinstance(value, list | dict):
        raise BadLabels(f"line {line}: a label or slice must be one value, not a list or an object")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else value.strip()
