"""Agreement between a judge and people, by slice. The statistics libraries load at first use."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from hushtrace.rules.intervals import Interval, wilson
from hushtrace.schemas.calibrations import THIN, Measured

ALPHA = 0.05
MAX_LABELS = 200
_Pairs = Mapping[tuple[Any, str | None], int]


class TooManyLabels(ValueError):
    pass


class Item(NamedTuple):
    """One thing that was labelled. None is a missing label."""

    slice: tuple[str, ...]
    human: str | None
    judge: str | None
    baseline: str | None = None


class Cell(BaseModel):
    human: str
    judge: str | None
    count: int


class Figures(BaseModel):
    agreed: int
    agreement: float | None
    agreement_interval: Interval | None = Field(description="Wilson's, 95%")
    kappa: float | None = Field(description="Null where it is undefined")
    kappa_interval: Interval | None = Field(description="Large-sample, 95%; null where it would be a point")
    missing_judge: int
    confusion: list[Cell]


class Change(BaseModel):
    """From the baseline to the judge, on the same items."""

    both_agreed: int = Field(description="Both versions gave the human label")
    same_label: int = Field(description="Both gave one label, or both gave none")
    gained: int
    lost: int
    p_value: float = Field(description="Exact one-sided McNemar test, before Holm's correction")
    regressed: bool = False


class Agreement(Measured, Figures):
    missing_human: int = Field(description="Items that were left out, as they have no human label")
    thin: bool
    baseline: Figures | None = None
    change: Change | None = None


class Report(BaseModel):
    slices: list[Agreement]
    overall: Agreement

    @property
    def regressed(self) -> bool:
        return any(found.change and found.change.regressed for found in (*self.slices, self.overall))


def calibrate(items: Iterable[Item], by: Sequence[str] = (), compare: bool = False) -> Report:
    """`by` names the parts of each item's slice. With `compare`, the judge is tested against the baseline."""
    counts = Counter(items)
    if len({label for item in counts for label in item[1:]}) > MAX_LABELS:
        raise TooManyLabels(f"There are more than {MAX_LABELS} different labels; kappa needs categories")
    groups: dict[tuple[str, ...], Counter[Item]] = defaultdict(Counter)
    for item, count in counts.items():
        groups[item.slice][item] = count
    order = sorted(groups, key=lambda key: ([part.casefold() for part in key], key))
    slices = [_measure(dict(zip(by, key, strict=True)), groups[key], compare) for key in order]
    overall = slices[0] if slices and not by else _measure({}, counts, compare)
    if compare:
        _mark_regressions([*slices, overall] if len(slices) > 1 else slices)
    return Report(slices=slices, overall=overall)


def _measure(name: dict[str, str], counts: Counter[Item], compare: bool) -> Agreement:
    judge: Counter[tuple[str, str | None]] = Counter()
    baseline = judge.copy()
    for item, count in counts.items():
        if item.human is not None:
            judge[item.human, item.judge] += count
            baseline[item.human, item.baseline] += count
    n = judge.total()
    return Agreement(
        **dict(_figures(judge)),
        slice=name,
        n=n,
        missing_human=counts.total() - n,
        thin=n < THIN,
        baseline=_figures(baseline) if compare else None,
        change=_change(counts) if compare else None,
    )


def _figures(pairs: _Pairs) -> Figures:
    n, agreed = sum(pairs.values()), sum(count for (human, judge), count in pairs.items() if human == judge)
    kappa, interval = _kappa(pairs)
    order = sorted(pairs, key=lambda pair: (pair[0], pair[1] is None, pair[1]))
    return Figures(
        agreed=agreed,
        agreement=agreed / n if n else None,
        agreement_interval=wilson(agreed, n) if n else None,
        kappa=kappa,
        kappa_interval=interval,
        missing_judge=sum(count for (_, judge), count in pairs.items() if judge is None),
        confusion=[Cell(human=human, judge=judge, count=pairs[human, judge]) for human, judge in order],
    )


def _kappa(pairs: _Pairs) -> tuple[float | None, Interval | None]:
    import numpy
    from statsmodels.stats.inter_rater import cohens_kappa

    labels = sorted({label for pair in pairs for label in pair}, key=repr)
    if len(labels) < 2:
        return None, None
    table = numpy.array([[pairs.get((human, judge), 0) for judge in labels] for human in labels])
    with numpy.errstate(all="ignore"):
        found = cohens_kappa(table)
    spread = found.var_kappa > 1e-12
    return float(found.kappa), _clipped(found.kappa_low, found.kappa_upp) if spread else None


def _clipped(low: float, high: float) -> Interval:
    return round(max(float(low), -1.0), 12) + 0.0, round(min(float(high), 1.0), 12)


def _change(counts: Counter[Item]) -> Change:
    from scipy.stats import binom

    right: Counter[tuple[bool, bool]] = Counter()
    same = 0
    for item, count in counts.items():
        if item.human is not None:
            right[item.baseline == item.human, item.judge == item.human] += count
            same += count * (item.judge == item.baseline)
    gained, lost = right[False, True], right[True, False]
    chance = float(binom.cdf(gained, gained + lost, 0.5))
    return Change(both_agreed=right[True, True], same_label=same, gained=gained, lost=lost, p_value=chance)


def _mark_regressions(tested: list[Agreement]) -> None:
    """The whole is tested too, as a small loss in every slice shows in none of them."""
    from statsmodels.stats.multitest import multipletests

    # A slice with too few changes ever to be significant would only blunt the other tests.
    changes = [c for found in tested if (c := found.change) and 0.5 ** (c.gained + c.lost) <= ALPHA]
    if changes:
        rejected = multipletests([change.p_value for change in changes], ALPHA, "holm")[0]
        for change, worse in zip(changes, rejected, strict=True):
            change.regressed = bool(worse)
