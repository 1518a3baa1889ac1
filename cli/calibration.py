"""A calibration's report, for a person and for a program."""

from typing import Any

from hushtrace.cli.output import say, table
from hushtrace.rules.agreement import Agreement, Cell, Report
from hushtrace.rules.intervals import Interval
from hushtrace.schemas.calibrations import THIN

_MATRICES = 6
"""With more slices than this, their matrices would bury the table, so only the overall one is shown."""


def flat(found: Agreement) -> dict[str, Any]:
    """The slice's columns, then its figures."""
    left_out = {"slice"} if found.change else {"slice", "baseline", "change"}
    return found.slice | {"n": found.n} | found.model_dump(mode="json", exclude=left_out)


def title(found: Agreement) -> str:
    return ", ".join(f"{name}={value}" for name, value in found.slice.items()) or "all items"


def show(report: Report) -> None:
    by = list(report.slices[0].slice)
    shown = [*report.slices, report.overall] if len(report.slices) > 1 else report.slices
    heads = ["n", "Agreement", "95% interval", "Kappa", "95% interval", "Judge missing"]
    if report.overall.change:
        heads += ["Baseline", "Gained", "Lost", "p"]
    table([*by, *heads, ""], (_cells(found, by) for found in shown), right=heads)
    for found in report.slices if len(report.slices) <= _MATRICES else [report.overall]:
        if found.n:
            say()
            say(f"Confusion, {title(found)}")
            _matrix(found.confusion)


def warnings(report: Report) -> list[str]:
    overall, notes = report.overall, []
    if thin := [title(found) for found in report.slices if found.thin]:
        more = f"; and {len(thin) - 5} more" if len(thin) > 5 else ""
        notes.append(f"Thin slices, with fewer than {THIN} items: {'; '.join(thin[:5])}{more}")
    if overall.missing_human:
        notes.append(f"Items left out, as they have no human label: {overall.missing_human:,}")
    human = {cell.human for cell in overall.confusion}
    if strange := sorted({cell.judge for cell in overall.confusion if cell.judge} - human):
        notes.append(f"Labels that only the judge uses: {', '.join(strange)[:200]}")
    tested = {title(found): found.change for found in (*report.slices, overall)}
    return notes + [
        f"Regression in {name}: the judge lost {change.lost} items and gained {change.gained}"
        for name, change in tested.items()
        if change and change.regressed
    ]


def _cells(found: Agreement, by: list[str]) -> list[object]:
    cells: list[object] = [found.slice.get(name, "(all)") or "(empty)" for name in by]
    cells += [found.n, _number(found.agreement, ".1%"), _range(found.agreement_interval, ".1%")]
    cells += [_number(found.kappa, ".3f"), _range(found.kappa_interval, ".3f"), found.missing_judge]
    marks = ["thin"] * found.thin
    if found.baseline and (change := found.change):
        before = _number(found.baseline.agreement, ".1%")
        cells += [before, change.gained, change.lost, f"{change.p_value:.2g}"]
        marks += ["regressed"] * change.regressed
    return [*cells, ", ".join(marks)]


def _number(value: float | None, style: str) -> str:
    return "undefined" if value is None else format(value, style)


def _range(interval: Interval | None, style: str) -> str:
    return " to ".join(format(end, style) for end in interval) if interval else ""


def _matrix(cells: list[Cell]) -> None:
    counts = {(cell.human, cell.judge): cell.count for cell in cells}
    labels = sorted({label for pair in counts for label in pair if label})
    judged = [*labels, None] if any(cell.judge is None for cell in cells) else [*labels]
    heads = [label or "(missing)" for label in judged]
    rows = ([human, *(counts.get((human, judge), 0) for judge in judged)] for human in labels)
    table(["human \\ judge", *heads], rows, right=heads)
