"""The release under test. Its cases are run once, when first needed, for every kind of evidence."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

from hushtrace.evals.files import FileError
from hushtrace.evals.gate.baseline import Measured, Release
from hushtrace.evals.gate.config import Config
from hushtrace.evals.gate.shapes import reliable
from hushtrace.evals.gate.statistics import Tally
from hushtrace.evals.scenarios import Case, ScenarioSet, Trial, load_agent, run_scenarios
from hushtrace.producers.testing import capture
from hushtrace.schemas.events import SCHEMA_VERSION


class Candidate:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.cases: dict[str, Case] = {}
        """By `set/id`, each with its set's oracles."""
        for found in map(ScenarioSet.load, config.scenarios.sets):
            for case in found.cases:
                if (name := f"{found.name}/{case.id}") in self.cases:
                    raise FileError(f"Two scenario sets have the case {name}; give them different names")
                self.cases[name] = case.model_copy(update={"oracles": found.oracles.under(case.oracles)})
        self._further: list[tuple[str, Trial]] = []
        with capture():
            self.agent = load_agent(config.agent)

    def run(self, name: str, repeats: int, **changes: Any) -> list[Trial]:
        alone = ScenarioSet(name="gate", version=None, cases=[self.cases[name].model_copy(update=changes)])
        return run_scenarios(self.agent, alone, repeats, self.config.scenarios.timeout).trials

    def again(self, name: str, repeats: int) -> list[Trial]:
        """More trials, to confirm a suspicion. They stay out of the rates, which they would bias."""
        trials = self.run(name, repeats)
        self._further += [(name, trial) for trial in trials]
        return trials

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        return {name: self.run(name, self.config.scenarios.repeats) for name in self.cases}

    def every_trial(self) -> Iterator[tuple[str, Trial]]:
        yield from ((name, trial) for name, trials in self.trials.items() for trial in trials)
        yield from self._further

    @cached_property
    def release(self) -> Release:
        events = [[t.trace.events for t in trials if t.trace] for trials in self.trials.values()]
        stated = (event.get("schema_version") for case in events for trial in case for event in trial)
        return Release(
            schema_version=min(filter(None, stated), default=SCHEMA_VERSION),
            emits=reliable(events),
            cases={name: measured(trials) for name, trials in self.trials.items()},
        )


def measured(trials: list[Trial]) -> Measured:
    case = trials[0].case
    return Measured(
        digest=sha256(case.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12],
        slices=case.all_slices,
        abuse=case.abuse,
        tally=Tally(sum(trial.passed for trial in trials), len(trials)),
        cost_usd=[trial.trace.cost_usd if trial.trace else None for trial in trials],
        duration_ms=[t.trace.duration_ms if t.trace and not t.trace.gap else None for t in trials],
    )
