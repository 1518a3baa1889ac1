"""Set bills beside the ledger, by provider, day and model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from hushtrace.jobs.reconciliation import names
from hushtrace.jobs.reconciliation.bills import Bill, Line, summed
from hushtrace.jobs.reconciliation.causes import Case, Recorded, explain, steady_ratios
from hushtrace.jobs.reconciliation.results import Cause, Comparison, Reconciliation, Totals

TOLERANCE = r"^\d{1,12}(\.\d{1,12})?%?$"
_HALF_CENT = Decimal("0.005")


@dataclass
class LedgerDay:
    calls: dict[tuple[str, str], Recorded] = field(default_factory=dict)
    """By provider and model, as the agents spelt them."""
    dropped: int = 0


def compare(bills: Sequence[Bill], ledger: Mapping[date, LedgerDay], tolerance: str) -> Reconciliation:
    days: dict[tuple[date, str], dict[str, list[Line]]] = defaultdict(dict)
    for bill in bills:
        days[bill.day, bill.provider][bill.report] = bill.lines
    unsold = {
        line.model for bill in bills if not bill.provider for line in bill.lines if line.kind == "model"
    }
    rows: list[Comparison] = []
    series = defaultdict(list)
    for (day, provider), reports in days.items():
        recorded = ledger.get(day, LedgerDay())
        calls = []
        for (seller, spelling), sums in recorded.calls.items():
            model = names.canonical_model(spelling)
            seller = names.canonical_provider(seller) or names.maker(model)
            # A bill that names no provider takes its models from the providers that have no bill.
            if (
                seller == provider
                if provider
                else unsold & {model, ""} and (not seller or (day, seller) not in days)
            ):
                calls.append((model, spelling, sums))
        for case in _cases(day, provider, reports, calls, recorded.dropped):
            series[provider, case.model].append(case)
        rows += (
            _apart(day, provider, line, tolerance)
            for line in reports.get("cost", [])
            if not _comparable(line)
        )
    for cases in series.values():
        ratios = steady_ratios(cases)
        rows += (_row(case, ratios.get(case.day), tolerance) for case in cases)
    rows.sort(key=lambda row: (row.day, row.provider, row.kind != "model", row.kind, row.model, row.currency))
    passed = all(row.within_tolerance for row in rows)
    return Reconciliation(within_tolerance=passed, tolerance=tolerance, totals=add_up(rows), rows=rows)


def _comparable(line: Line) -> bool:
    return line.kind == "model" and line.currency == "USD"


def _cases(
    day: date,
    provider: str,
    reports: dict[str, list[Line]],
    calls: list[tuple[str, str, Recorded]],
    dropped: int,
) -> Iterator[Case]:
    priced = "cost" in reports
    leading = [line for line in reports["cost" if priced else "usage"] if line.kind == "model"]
    whole_day = any(not line.model and (line.amount or not priced) for line in leading)

    def by_model(lines: list[Line]) -> dict[str, Line]:
        kept = (line for line in lines if _comparable(line) and (line.model or whole_day))
        return {
            x.model: x for x in summed(x.model_copy(update={"model": ""}) if whole_day else x for x in kept)
        }

    costs, usages = by_model(reports.get("cost", [])), by_model(reports.get("usage", []))
    foreign = {"" if whole_day else line.model for line in leading if line.currency != "USD"}
    recorded: dict[str, Recorded] = defaultdict(Recorded)
    spellings = {}
    for model, spelling, sums in calls:
        recorded["" if whole_day else model] += sums
        spellings[model] = "" if whole_day else spelling
    for model in costs.keys() | usages.keys() | recorded.keys():
        cost = costs.get(model, Line() if priced and model not in foreign else None)
        usage = usages.get(model, None if priced else Line())
        if cost or usage:
            yield Case(day, provider, model, cost, usage, recorded[model], dropped, spellings.get(model, ""))
        else:
            yield Case(day, provider, model, None, None, recorded[model], dropped)


def _row(case: Case, ratio: Decimal | None, tolerance: str) -> Comparison:
    row = Comparison(day=case.day, provider=case.provider, model=case.model, recorded=case.recorded.amount)
    row.recorded_tokens = case.recorded.input_tokens + case.recorded.output_tokens
    if case.usage:
        row.billed_tokens = case.usage.input_tokens + case.usage.output_tokens
    if case.cost:
        row.billed, row.difference = case.cost.amount, case.cost.amount - row.recorded
        row.within_tolerance = abs(row.difference) <= max(case.slack, _allowed(row.billed, tolerance))
    elif row.billed_tokens is not None:
        share = Decimal(tolerance[:-1] if tolerance.endswith("%") else 1) / 100
        row.within_tolerance = abs(row.billed_tokens - row.recorded_tokens) <= row.billed_tokens * share
    row.causes = (
        explain(case, ratio) if case.cost or case.usage else [Cause(cause="other_currency", evidence="shown")]
    )
    return row


def _apart(day: date, provider: str, line: Line, tolerance: str) -> Comparison:
    """A charge that no ledger row answers to. Only what an agent may have used can fail the comparison."""
    row = Comparison(
        day=day,
        provider=provider,
        kind=line.kind,
        model=line.model,
        currency=line.currency,
        billed=line.amount,
    )
    dollars = line.currency == "USD"
    row.difference = line.amount if dollars else None
    row.causes = [
        Cause(cause=line.kind if dollars else "other_currency", amount=row.difference, evidence="shown")
    ]
    if line.kind in ("model", "fee"):
        row.within_tolerance = abs(line.amount) <= (_allowed(line.amount, tolerance) if dollars else 0)
    return row


def _allowed(billed: Decimal, tolerance: str) -> Decimal:
    stated = abs(billed) * Decimal(tolerance[:-1]) / 100 if tolerance.endswith("%") else Decimal(tolerance)
    return max(stated, _HALF_CENT)


def add_up(rows: Sequence[Comparison]) -> Totals:
    billed = recorded = Decimal(0)
    causes: dict[str, Decimal] = defaultdict(Decimal)
    foreign: dict[str, Decimal] = defaultdict(Decimal)
    for row in rows:
        if row.currency != "USD":
            foreign[row.currency] += row.billed or 0
        elif row.billed is not None:
            billed, recorded = billed + row.billed, recorded + row.recorded
        for cause in row.causes:
            if cause.amount:
                causes[cause.cause] += cause.amount
    return Totals(
        billed=billed,
        recorded=recorded,
        difference=billed - recorded,
        causes=causes,
        other_currencies=foreign,
    )
