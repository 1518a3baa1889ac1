"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
import sys
from collections.abc import Collection, Iterable, Sequence

from hushtrace.cli.output import Row, plain, printable

_WORDS_THAT_CONVERT = re.compile(
    r"(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\s./-]*\d", re.IGNORECASE
)


def as_text(text: str) -> str:
    """An apostrophe goes before whatever could be read as a formula, number, date or truth value."""
    converts = text and (not text[0].isalpha() or _WORDS_THAT_CONVERT.match(text))
    # A spreadsheet that splits at semicolons or tabs would begin a cell there.
    return re.sub(r"""([;\t\r\n])(?=[\s"]*[=+@-])""", r"\1'", f"'{text}" if converts else text)


def print_csv(columns: Sequence[str], rows: Iterable[Row], text: Collection[str]) -> None:
    """Null is an empty cell. The byte-order mark is what tells Excel that the file is UTF-8."""

    def cell(row: Row, name: str) -> str:
        value = "" if row[name] is None else plain(row[name])
        return as_text(printable(value) if terminal else value) if name in text else value

    terminal, page = sys.stdout.isatty(), io.StringIO()
    csv.writer(page).writerows([columns, *([cell(row, name) for name in columns] for row in rows)])
    sys.stdout.buffer.write(page.getvalue().encode("utf-8-sig"))
