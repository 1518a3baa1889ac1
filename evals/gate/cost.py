"""Cost and latency, on the cases that both releases ran."""

from collections.abc import Iterator
from decimal import Decimal
from math import sqrt
from statistics import fmean, median, variance

from hushtrace.evals.gate.baseline import NO_BASELINE, Measured, Pairs, Release, comparable, groups
from hushtrace.evals.gate.candidate import Candidate, measured
from hushtrace.evals.gate.verdicts import Evidence, Reason, fail, missing

_STANDARD_ERRORS = 3


def check(candidate: Candidate, baseline: Release | None) -> Evidence:
    cases = candidate.release.cases
    faults = [
        missing(f"The cost of case {name} is unknown: a call has no usage or price, or the run is not whole")
        for name, case in cases.items()
        if None in case.cost_usd
    ]
    pairs = comparable(baseline, candidate.release) if baseline else {}
    if not pairs:
        faults.append(missing("No case is the same as in the baseline") if baseline else NO_BASELINE)
    known = {name: pair for name, pair in pairs.items() if None not in pair[0].cost_usd + pair[1].cost_usd}
    faults += _dearer(known, candidate.config.cost.tolerance)
    faults += _slower(pairs, candidate)
    before, after = (_mean_cost([pair[side] for pair in known.values()])[0] for side in (0, 1))
    return Evidence.of("cost", faults, f"A run costs {_usd(after)} against {_usd(before)}; no case is slower")


def _dearer(pairs: Pairs, tolerance: float) -> Iterator[Reason]:
    for title, names in groups({name: before for name, (before, _) in pairs.items()}).items():
        before, before_error = _mean_cost([pairs[name][0] for name in names])
        after, after_error = _mean_cost([pairs[name][1] for name in names])
        past_tolerance = round(after - before * (1 + tolerance), 12) > 0
        if past_tolerance and after - before > _STANDARD_ERRORS * sqrt(before_error**2 + after_error**2):
            rise = f"from {_usd(before)} to {_usd(after)}"
            yield fail(f"{title}: a run's cost rose {rise}, by more than {tolerance:.0%}")


def _mean_cost(cases: list[Measured]) -> tuple[float, float]:
    """With its standard error. The cases are fixed, so only the spread within each is noise."""
    costs = [[float(cost) for cost in case.cost_usd if cost is not None] for case in cases]
    spread = sum(variance(trials) / len(trials) for trials in costs if len(trials) > 1)
    return (fmean(map(fmean, costs)), sqrt(spread) / len(costs)) if costs else (0, 0)


def _slower(pairs: Pairs, candidate: Candidate) -> Iterator[Reason]:
    """A busy machine must hold up most trials of a case, twice over, to fail it."""
    allowed = candidate.config.cost
    for name, (before, after) in pairs.items():
        usual = _latency(before)
        limit = usual * (1 + allowed.latency_tolerance) + allowed.latency_slack_ms
        if _latency(after) > limit:
            now = _latency(measured(candidate.again(name, max(3, after.tally.trials))))
            if now > limit:
                yield fail(f"Case {name} takes {now:,.0f} ms, up from {usual:,.0f}, past {limit:,.0f} ms")


def _latency(case: Measured) -> float:
    """A run with no duration has no cost either, and is reported for that."""
    return median([time for time in case.duration_ms if time is not None] or [0])


def _usd(amount: float) -> str:
    rounded = Decimal(f"{amount:.3g}")
    return f"${rounded:f}"
