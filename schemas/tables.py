"""Find the table in a file that a spreadsheet saved: any common separator, title rows, empty rows."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

HEADER_WITHIN = 30


class BadTable(ValueError):
    """The message names the line and the cause."""


class Table(NamedTuple):
    separator: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Each with its line number. Cells are stripped, and a row may be shorter than the header."""


def find_table(text: str, is_header: Callable[[Sequence[str]], bool]) -> Table | None:
    """The rows under the first line that `is_header` accepts, without repeats of that line."""
    for separator in ",;\t|":
        records, header = _records(text, separator), None
        with suppress(BadTable):
            header = next((cells for _, cells in islice(records, HEADER_WITHIN) if is_header(cells)), None)
        if header:
            rows = [(line, cells) for line, cells in records if cells != header]
            for line, cells in rows:
                if any(cells[len(header) :]):
                    raise BadTable(
                        f"line {line} has more cells than the header; quote values that hold the separator"
                    )
            return Table(separator, header, rows)
    return None


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadTable(f"line {reader.line_num}: {error}") from None
