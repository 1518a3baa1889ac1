"""Why a bill and the ledger differ, as far as the evidence goes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices import Usage, calc_price

from hushtrace.jobs.reconciliation.bills import Line
from hushtrace.jobs.reconciliation.results import Cause, Evidence

_NOISE = Decimal("1e-6")
"""Providers add up in floating point."""
_PLAUSIBLE = 10
"""A call of unknown cost is taken to explain at most this many average calls."""
_STEADY_DAYS = 3


@dataclass
class Recorded:
    """Sums of ledger rows."""

    amount: Decimal = Decimal(0)
    calls: int = 0
    priced: int = 0
    calls_without_usage: int = 0
    unpriced_calls: int = 0
    uncertain_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Recorded") -> "Recorded":
        return Recorded(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass
class Case:
    """One provider's day of one model."""

    day: date
    provider: str
    model: str
    cost: Line | None
    usage: Line | None
    recorded: Recorded
    dropped: int
    """Calls that producers dropped that day, of whatever model."""
    spelling: str = ""
    """The model as the ledger names it."""

    @property
    def slack(self) -> Decimal:
        return _NOISE + (self.cost.rounding if self.cost else 0)

    @property
    def gaps(self) -> list[Cause]:
        """The calls whose cost the ledger knows that it lacks."""
        names = ("calls_without_usage", "unpriced_calls", "uncertain_calls")
        counts = {name: getattr(self.recorded, name) for name in names} | {"dropped_calls": self.dropped}
        gaps = [Cause(cause=name, calls=calls) for name, calls in counts.items() if calls]
        if self.usage and (unseen := self.usage.requests - self.recorded.calls - self.dropped) > 0:
            gaps.append(Cause(cause="never_recorded", calls=unseen, evidence="shown"))
        return gaps


def steady_ratios(cases: Sequence[Case]) -> dict[date, Decimal]:
    """Billed over recorded, for the stretch of days on which one model is off by the same factor."""
    days = [
        (case.day, case.cost.amount, case.recorded.amount, case.slack)
        for case in cases
        if case.cost and case.cost.amount and case.recorded.amount and not case.gaps
        if abs(case.cost.amount - case.recorded.amount) > case.slack
    ]
    if len(days) < _STEADY_DAYS:
        return {}
    ratio = sorted(billed / recorded for _, billed, recorded, _ in days)[len(days) // 2]
    fitting = [day for day, billed, recorded, slack in days if abs(billed - ratio * recorded) <= 2 * slack]
    if len(fitting) < _STEADY_DAYS or 2 * len(fitting) <= len(days):
        return {}
    first, last = min(fitting), max(fitting)
    return {case.day: ratio for case in cases if first <= case.day <= last}


def explain(case: Case, ratio: Decimal | None) -> list[Cause]:
    """Causes whose amounts add up to the difference. What none can claim is `unexplained`."""
    if case.cost is None:
        return _token_causes(case)
    difference = case.cost.amount - case.recorded.amount
    causes = _causes(case, case.cost.amount, difference, ratio)
    if rest := difference - sum(cause.amount or 0 for cause in causes):
        small = abs(rest) <= case.slack
        causes.append(Cause(cause="rounding" if small else "unexplained", amount=rest, evidence="shown"))
    return causes


def _causes(case: Case, billed: Decimal, difference: Decimal, ratio: Decimal | None) -> list[Cause]:
    recorded, gaps = case.recorded, case.gaps
    if abs(difference) <= case.slack:
        return []
    if billed < 0:
        return [
            _shown("credit", billed),
            *([_shown("not_billed", -recorded.amount)] if recorded.amount else []),
        ]
    if not recorded.calls:
        return [_shown("never_recorded", difference), *(g for g in gaps if g.cause == "dropped_calls")]
    if not billed:
        return [_shown("not_billed", difference)]
    if case.usage and not recorded.unpriced_calls and (causes := _by_tokens(case, case.usage, difference)):
        return causes
    if ratio and not case.usage and abs(billed - ratio * recorded.amount) <= 2 * case.slack:
        return [Cause(cause="rate_differs", amount=difference, evidence="likely")]
    if ratio and gaps and billed > ratio * recorded.amount:
        rate = round((ratio - 1) * recorded.amount, 15)
        return [
            *_blame(case, difference - rate, "likely"),
            Cause(cause="rate_differs", amount=rate, evidence="likely"),
        ]
    if difference > 0 and gaps:
        return _blame(case, difference, "likely")
    return [Cause(cause="rate_differs"), Cause(cause="never_recorded" if difference > 0 else "not_billed")]


def _by_tokens(case: Case, usage: Line, difference: Decimal) -> list[Cause]:
    """Split the difference into tokens that one side lacks, at the ledger's rates, and the rate itself."""
    if _tokens(usage) == _tokens(case.recorded):
        return [_shown("rate_differs", difference)]
    theirs, ours = _list_price(case, usage), _list_price(case, case.recorded)
    if theirs is None or not ours:
        return []
    volume = round((theirs - ours) * case.recorded.amount / ours, 15)
    at_list_price = abs(ours - case.recorded.amount) <= _NOISE
    causes = []
    if abs(difference - volume) > case.slack:
        causes.append(
            Cause(
                cause="rate_differs",
                amount=difference - volume,
                evidence="shown" if at_list_price else "likely",
            )
        )
    if _tokens(usage)[:2] == _tokens(case.recorded)[:2]:
        return [Cause(cause="cache_counts_differ", amount=volume, evidence="shown"), *causes]
    if volume < 0:
        return [_shown("not_billed", volume), *causes]
    if not case.gaps:
        return [_shown("never_recorded", volume), *causes]
    return [*_blame(case, volume, "shown" if usage.requests else "likely"), *causes]


def _blame(case: Case, amount: Decimal, evidence: Evidence) -> list[Cause]:
    """A lone gap takes the amount, if so few calls could cost that much. Several cannot be told apart."""
    gap, *others = case.gaps
    if others:
        return case.gaps
    if evidence != "shown" and case.recorded.amount and gap.cause != "unpriced_calls":
        average = case.recorded.amount / case.recorded.priced
        if amount > average * _PLAUSIBLE * (gap.calls or 0):
            return [
                gap,
                Cause(cause="never_recorded"),
                *([] if case.usage else [Cause(cause="rate_differs")]),
            ]
    return [Cause(cause=gap.cause, amount=amount, evidence=evidence, calls=gap.calls)]


def _token_causes(case: Case) -> list[Cause]:
    assert case.usage
    excess = sum(_tokens(case.usage)[:2]) - sum(_tokens(case.recorded)[:2])
    if excess > 0:
        gaps = [gap for gap in case.gaps if gap.cause != "unpriced_calls"]
        return gaps or [Cause(cause="never_recorded", evidence="shown")]
    return [Cause(cause="not_billed", evidence="shown")] if excess else []


def _shown(cause: str, amount: Decimal) -> Cause:
    return Cause(cause=cause, amount=amount, evidence="shown")


def _tokens(side: Line | Recorded) -> tuple[int, int, int, int]:
    return side.input_tokens, side.output_tokens, side.cache_read_tokens, side.cache_write_tokens


def _list_price(case: Case, side: Line | Recorded) -> Decimal | None:
    """A day's tokens at the base rates: priced as one call, they would reach a long-context tier."""
    given, made, read, written = _tokens(side)
    singles = (
        (given - read - written, Usage(input_tokens=1)),
        (made, Usage(output_tokens=1)),
        (read, Usage(input_tokens=1, cache_read_tokens=1)),
        (written, Usage(input_tokens=1, cache_write_tokens=1)),
    )
    noon = datetime.combine(case.day, time(12), UTC)

    def price(usage: Usage) -> Decimal:
        seller = case.provider or None
        return calc_price(usage, case.spelling, provider_id=seller, genai_request_timestamp=noon).total_price

    try:
        fee = price(Usage())
        return sum(((price(one) - fee) * count for count, one in singles if count), Decimal(0))
    except (LookupError, ValueError):
        return None
