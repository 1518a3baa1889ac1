"""Pass rates, with 95% Wilson intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import ceil, floor
from typing import Any, NamedTuple

from hushtrace.evals.oracles import Trace, Verdict
from hushtrace.evals.scenarios.sets import Case, ScenarioSet
from hushtrace.producers.capturing import Captured
from hushtrace.rules.intervals import wilson
from hushtrace.schemas.fixtures import Fixture


class Trial(NamedTuple):
    case: Case
    verdicts: list[Verdict]
    trace: Trace | None
    output: Any
    captured: Captured

    @property
    def invalid_values(self) -> int:
        """How many values the SDK left out of the events."""
        return self.captured.invalid_values

    @property
    def fixtures(self) -> list[Fixture]:
        return self.captured.fixtures()

    @property
    def passed(self) -> bool:
        """An undecided verdict is no pass."""
        return all(verdict.passed for verdict in self.verdicts)

    @property
    def reasons(self) -> list[str]:
        return [str(verdict) for verdict in self.verdicts if not verdict.passed]


class Rate(NamedTuple):
    passes: int
    trials: int
    rate: float
    interval: tuple[float, float]
    cases: int = 1


@dataclass(frozen=True)
class ScenarioReport:
    scenario_set: ScenarioSet
    trials: list[Trial]

    @property
    def passed(self) -> bool:
        return all(trial.passed for trial in self.trials)

    @cached_property
    def by_case(self) -> dict[str, Rate]:
        """The interval is for how often the agent passes this one case."""
        results: dict[str, list[bool]] = {}
        for trial in self.trials:
            results.setdefault(trial.case.id, []).append(trial.passed)
        counts = {id: (sum(passed), len(passed)) for id, passed in results.items()}
        return {id: Rate(k, n, k / n, wilson(k, n)) for id, (k, n) in counts.items()}

    @cached_property
    def by_slice(self) -> dict[str, Rate]:
        """Abuse cases are also the slice `abuse`."""
        slices: dict[str, list[Rate]] = {}
        for case in self.scenario_set.cases:
            for name in case.all_slices:
                slices.setdefault(name, []).append(self.by_case[case.id])
        return {name: _pooled(rates) for name, rates in sorted(slices.items())}

    @property
    def overall(self) -> Rate:
        return _pooled(list(self.by_case.values()))

    def summary(self) -> dict[str, Any]:
        """Ready for JSON, and without inputs or outputs."""
        reasons: dict[str, dict[str, None]] = {id: {} for id in self.by_case}
        for trial in self.trials:
            reasons[trial.case.id] |= dict.fromkeys(trial.reasons)
        return {
            **self.scenario_set.model_dump(include={"name", "version"}),
            "digest": self.scenario_set.digest,
            "passed": self.passed,
            "overall": self.overall._asdict(),
            "slices": {name: rate._asdict() for name, rate in self.by_slice.items()},
            "cases": {
                id: rate._asdict() | {"reasons": list(reasons[id])} for id, rate in self.by_case.items()
            },
        }


def _pooled(cases: Sequence[Rate]) -> Rate:
    """Repeats of a case are not independent, so each case is one observation, worth its own pass rate.

    A fractional total is rounded down for the lower bound and up for the upper.
    """
    total = sum(Fraction(case.passes, case.trials) for case in cases)
    interval = wilson(floor(total), len(cases))[0], wilson(ceil(total), len(cases))[1]
    passes, trials = sum(case.passes for case in cases), sum(case.trials for case in cases)
    return Rate(passes, trials, passes / trials, interval, len(cases))
