"""Turn a set of report files into one bill for each provider, day and report, counting nothing twice."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from hushtrace.jobs.reconciliation.bills import BadFile, Bill, Line, Report, summed
from hushtrace.jobs.reconciliation.formats import DAY, Bucket, midnight, read_page, read_sheet
from hushtrace.jobs.reconciliation.sheets import Options

MAX_BYTES = 256 * 2**20
_Periods = dict[tuple[datetime, datetime], list[Line]]
_Days = dict[tuple[str, Report, datetime], _Periods]


@dataclass
class Reading:
    bills: list[Bill] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Part:
    """A sheet, or one page of a paged report."""

    path: Path
    buckets: list[Bucket]
    has_more: bool = False
    is_sheet: bool = False


def read(paths: Sequence[Path], options: Options) -> Reading:
    """Where files cover the same period, the last one named stands. Raises `BadFile`."""
    parts = [part for path in paths for part in _parts(path, options)]
    _place_idle_pages(parts)
    if not options.partial:
        _check_paging(parts)
    reading, seen = Reading(), []
    days: _Days = defaultdict(dict)
    for part in parts:
        own = _days(part)
        if options.add and own in seen:
            continue
        seen.append(own)
        if changed := _merge(days, own, options.add):
            reading.notes.append(
                f"{part.path} replaces what an earlier file says of {changed} period(s); "
                "pass --add if the files are parts of one bill"
            )
    for key in _idle_days(parts):
        days.setdefault(key, {(key[2], key[2] + DAY): []})
    for (provider, report, day), periods in sorted(days.items()):
        lines, length = _without_overlap(periods)
        if length < DAY:
            outcome = "its counts are left out" if report == "usage" else "the ledger covers all of it"
            reading.notes.append(
                f"The {provider} {report} report covers only part of {day:%Y-%m-%d}; {outcome}"
            )
        if length == DAY or report == "cost":
            reading.bills.append(Bill(provider=provider, day=day.date(), report=report, lines=summed(lines)))
    if not reading.bills:
        raise BadFile("The files cover no whole UTC day")
    return reading


def _parts(path: Path, options: Options) -> list[_Part]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise BadFile(f"larger than {MAX_BYTES >> 20} MiB; split it, and pass the parts with --add")
        if data.startswith((b"PK\x03", b"\x1f\x8b", b"PAR1", b"%PDF")):
            raise BadFile("is a workbook, archive, Parquet or PDF file; save it as CSV")
        text = data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff")
        if re.match(r"\s*(\{|\[\s*[{\]])", text):
            parts = [_Part(path, read_page(page), bool(page.get("has_more"))) for page in _pages(text)]
        else:
            parts = [_Part(path, _with_sellers(read_sheet(text, options)), is_sheet=True)]
        if not any(part.buckets for part in parts):
            raise BadFile("holds no rows")
        return parts
    except BadFile as error:
        raise BadFile(f"{path}: {error}") from None


def _pages(text: str) -> Iterator[dict[str, Any]]:
    """One reply, an array of them, or several in a row as in JSON Lines."""
    decoder, position = json.JSONDecoder(parse_float=Decimal), 0
    while start := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadFile(f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}") from None
        for page in value if isinstance(value, list) else [value]:
            page = page.get("response", page) if isinstance(page, dict) else None
            if not isinstance(page, dict) or not isinstance(page.get("data"), list):
                raise BadFile("holds JSON that is not a report page, which has a list named data")
            yield page


def _with_sellers(buckets: list[Bucket]) -> list[Bucket]:
    """In a sheet of one provider's models, a row that names no model is that provider's too."""
    if len(sellers := {bucket.provider for bucket in buckets} - {""}) == 1:
        for bucket in buckets:
            if not any(line.model for line in bucket.lines):
                (bucket.provider,) = sellers
    return buckets


def _place_idle_pages(parts: list[_Part]) -> None:
    """A page with no results is idle in whichever of its provider's reports were given."""
    reports: dict[str, set[Report | None]] = defaultdict(set)
    for bucket in (bucket for part in parts for bucket in part.buckets if bucket.report):
        reports[bucket.provider].add(bucket.report)
    idle = [part for part in parts if part.buckets and not part.buckets[0].report]
    for part in idle:
        given = reports[part.buckets[0].provider] or {None}
        part.buckets = [replace(bucket, report=report) for bucket in part.buckets for report in given]
    parts.sort(key=lambda part: any(bucket.lines for bucket in part.buckets))


def _check_paging(parts: list[_Part]) -> None:
    starts = {(b.provider, b.report, b.start) for part in parts for b in part.buckets}
    for part in parts:
        if part.has_more and part.buckets:
            end = max(bucket.end for bucket in part.buckets)
            if not any((b.provider, b.report, end) in starts for b in part.buckets):
                raise BadFile(
                    f"{part.path}: the report is incomplete: a page has has_more, and none follows it from "
                    f"{end:%Y-%m-%d %H:%M} UTC; fetch next_page, or pass --partial to compare the days given"
                )


def _days(part: _Part) -> _Days:
    days: _Days = defaultdict(dict)
    for bucket in part.buckets:
        day = midnight(bucket.start)
        if not bucket.start < bucket.end <= day + DAY or not 2000 <= day.year < 2100:
            raise BadFile(
                f"{part.path}: the period from {bucket.start:%Y-%m-%d %H:%M} to {bucket.end:%Y-%m-%d %H:%M} "
                "UTC is not within one UTC day; export by day, in UTC"
            )
        periods = days[bucket.provider, bucket.report or "cost", day]
        periods.setdefault((bucket.start, bucket.end), []).extend(bucket.lines)
    return days


def _merge(days: _Days, own: _Days, add: bool) -> int:
    """Returns how many periods now say something else."""
    changed = 0
    for key, periods in own.items():
        for period, lines in periods.items():
            earlier = days[key].get(period, [])
            changed += bool(earlier) and not add and _facts(earlier) != _facts(lines)
            days[key][period] = earlier + lines if add else lines
    return changed


def _facts(lines: list[Line]) -> list[dict[str, Any]]:
    return [line.model_dump(exclude={"rounding"}) for line in summed(lines)]


def _idle_days(parts: list[_Part]) -> Iterator[tuple[str, Report, datetime]]:
    """A sheet has no rows for an idle day, so it covers each provider from its first day to its last."""
    for part in parts:
        if part.is_sheet:
            days = [midnight(bucket.start) for bucket in part.buckets]
            first, last = min(days), max(days)
            for provider, report in {(b.provider, b.report or "cost") for b in part.buckets}:
                yield from ((provider, report, first + n * DAY) for n in range((last - first).days + 1))


def _without_overlap(periods: _Periods) -> tuple[list[Line], timedelta]:
    """A day's lines and the time they cover. A day's bucket stands for the hours inside it."""
    lines: list[Line] = []
    reached, length = min(periods)[0], timedelta()
    for start, end in sorted(periods, key=lambda period: (period[0], period[0] - period[1])):
        if start >= reached:
            lines += periods[start, end]
            reached, length = end, length + (end - start)
    return lines, length
