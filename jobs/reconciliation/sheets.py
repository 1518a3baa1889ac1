"""Tables as spreadsheets save them. What one cell leaves open, its column or an option settles."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from hushtrace.jobs.reconciliation.bills import BadFile
from hushtrace.schemas.tables import HEADER_WITHIN, BadTable, find_table

_NOTHING = {"", "null", "none", "--", "-", "n/a"}
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum|summe|gesamt)\b")
_SIGNS = {"US$": "USD", "$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "元": "CNY"}
_CURRENCY = re.compile(r"US\$|[$€£₹元]|[A-Z]{3}")
_NUMBERS = {
    "point": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?([eE][-+]?\d{1,4})?"),
    "comma": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d{1,4})?"),
}
_NUMERIC_DAY = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b")
_CLOCK = re.compile(
    r"(?i)[ T,]+(\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?([AP]M)? ?(?:Z|UTC|GMT)? ?([-+]\d\d:?\d\d)?$"
)
_SPELT = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%A %B %d %Y",
    "%a %d %b %Y",
)


@dataclass(frozen=True)
class Options:
    decimal: str | None = None
    """`point` or `comma`."""
    dates: str | None = None
    """`dmy` or `mdy`."""
    provider: str | None = None
    currency: str | None = None
    partial: bool = False
    add: bool = False


class Row(NamedTuple):
    line: int
    cells: dict[str, str]

    def __call__(self, *columns: str) -> str:
        """The first of these columns that holds something."""
        return next((v for c in columns if (v := self.cells.get(c, "")).lower() not in _NOTHING), "")

    def fault(self, value: str, why: str) -> BadFile:
        return BadFile(f"line {self.line}: {value[:40]!r} {why}")


class Sheet:
    """The rows under the first line that `is_header` accepts. Column names lose case and punctuation."""

    def __init__(self, text: str, is_header: Callable[[Sequence[str]], bool], options: Options) -> None:
        self._options = options
        try:
            table = find_table(text, lambda cells: is_header(_names(cells)))
        except BadTable as error:
            raise BadFile(str(error)) from None
        if table is None:
            raise BadFile(
                f"no known header in the first {HEADER_WITHIN} lines: expected a provider's or FOCUS "
                "export as CSV or JSON, or the columns date, model and amount"
            )
        self._separator, self.columns = table.separator, _names(table.header)
        self.rows = [Row(line, dict(zip(self.columns, cells, strict=False))) for line, cells in table.rows]

    def keep_data(self, day: str, label: str = "") -> None:
        """Leave out totals and footnotes, and refuse a row that was cut short."""

        def is_data(row: Row) -> bool:
            if row(day)[:1].isdigit():
                return not _TOTAL.match(row(label))
            filled = list(filter(None, row.cells.values()))
            is_note = len(filled) == 1 and re.search(r"[^\W\d]{4}|```", filled[0])
            return not is_note and not any(map(_TOTAL.match, filled))

        self.rows = rows = list(filter(is_data, self.rows))
        if rows and len(rows[-1].cells) < min((len(row.cells) for row in rows[:-1]), default=0):
            raise BadFile(f"line {rows[-1].line} has fewer cells than the others; is the file cut short?")

    def amounts(self, column: str) -> list[tuple[Decimal, str] | None]:
        """Each row's amount and the currency written with it, or None for an empty cell."""
        marks = [self._options.decimal] if self._options.decimal else list(_NUMBERS)
        readings = [_numbers(row(column), marks) for row in self.rows]
        settled = {next(iter(found)) for found in readings if len(found) == 1}
        if not settled and self._separator == "," and not any("," in row(column) for row in self.rows):
            settled = {"point"}
        amounts: list[tuple[Decimal, str] | None] = []
        for row, found in zip(self.rows, readings, strict=True):
            if not (text := row(column)):
                amounts.append(None)
                continue
            if not found:
                raise row.fault(
                    text, "is not an amount" + (f" with a decimal {marks[0]}" if len(marks) == 1 else "")
                )
            values = set(found.values())
            if len(values) > 1 and len(settled) != 1:
                raise row.fault(text, "can be read two ways; pass --decimal point or --decimal comma")
            value = values.pop() if len(values) == 1 else found[next(iter(settled))]
            sign = _CURRENCY.search(text)
            amounts.append((value, currency(sign[0]) if sign else ""))
        return amounts

    def times(self, column: str) -> list[datetime]:
        """Each row's time in UTC. A time with no zone is UTC."""
        orders = [self._options.dates] if self._options.dates else ["dmy", "mdy"]
        read = cache(lambda text: {order: time for order in orders if (time := _time(text, order))})
        readings = [read(row(column)) for row in self.rows]
        settled = {next(iter(found)) for found in readings if len(found) == 1}
        times = []
        for row, found in zip(self.rows, readings, strict=True):
            if not found:
                raise row.fault(row(column), "is not a date; write it as 2026-06-30")
            if len(set(found.values())) > 1 and len(settled) != 1:
                raise row.fault(row(column), "can be read two ways; pass --dates dmy or --dates mdy")
            times.append(next(time for order, time in found.items() if order in settled or len(settled) != 1))
        return times


def _names(header: Sequence[str]) -> list[str]:
    return [re.sub(r"[^\w$€£₹¥₩]|_", "", cell.lower()) for cell in header]


def currency(text: str) -> str:
    return _SIGNS.get(text, text.strip().upper())


def count(row: Row, column: str) -> int:
    """A whole number, so that a mark before three digits can only group thousands."""
    values = [v for v in _numbers(row(column) or "0", list(_NUMBERS)).values() if v == int(v) and v >= 0]
    if not values:
        raise row.fault(row(column), "is not a count")
    return int(max(values))


def _numbers(text: str, marks: Sequence[str]) -> dict[str, Decimal]:
    """The value under each decimal mark that makes it a number."""
    text = re.sub(r"[\s'’]", "", _CURRENCY.sub("", text, count=1)).replace("−", "-")
    negative = re.fullmatch(r"-(.*)|\((.*)\)|(.*)-", text)
    digits = "".join(filter(None, negative.groups())) if negative else text.removeprefix("+")
    found = {}
    for mark in marks:
        if re.match(r"[.,]?\d", digits) and len(digits) < 80 and _NUMBERS[mark].fullmatch(digits):
            plain = digits.replace(",", "") if mark == "point" else digits.replace(".", "").replace(",", ".")
            if (value := Decimal(plain)) < 10**15:
                found[mark] = -value if negative else value
    return found


def _time(text: str, order: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        time = _parsed(" ".join(text.lstrip("'").split()), order)
        if 2000 <= time.year < 2100:
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    return None


def _parsed(text: str, order: str) -> datetime:
    if re.fullmatch(r"\d{10}(\.0*)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        days = float(text.replace(",", "."))
        return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(seconds=round(days * 86400))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if clock := _CLOCK.search(text):
        hour = int(clock[1]) % 12 + 12 * (clock[3].upper() == "PM") if clock[3] else int(clock[1])
        day = _parsed(text[: clock.start()], order)
        return datetime.fromisoformat(f"{day:%Y-%m-%d}T{hour:02}:{clock[2]}{clock[4] or ''}")
    if numeric := _NUMERIC_DAY.fullmatch(text):
        first, second, year = int(numeric[1]), int(numeric[3]), int(numeric[4])
        month, date = (second, first) if order == "dmy" else (first, second)
        return datetime(year + 2000 * (year < 100), month, date, tzinfo=UTC)
    words = " ".join(re.findall(r"[A-Za-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    for spelling in _SPELT:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).replace(tzinfo=UTC)
    raise ValueError
