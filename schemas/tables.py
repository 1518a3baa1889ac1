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


def find_table(text: str, is_header: Callable[[Sequence[str]], bool], strict: bool = False) -> Table | None:
    """The rows under the first line that `is_header` accepts, without repeats of that line."""
    for separator in ",;\t|":
        found, header = records(text, separator, strict), None
        with suppress(BadTable):
            header = next((cells for _, cells in islice(found, HEADER_WITHIN) if is_header(cells)), None)
        if header:
            rows = [(line, cells) for line, cells in found if cells != header]
            for line, cells in rows:
                if any(cells[len(header) :]):
                    raise BadTable(
                        f"line {line} has more cells than the header; quote values that hold the separator"
                    )
            return Table(separator, header, rows)
    return None


def records(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, by line. With `strict`, a stray or unclosed quote is refused."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadTable(f"line {reader.line_num}: {error}") from None
