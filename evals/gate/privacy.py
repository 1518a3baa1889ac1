"""The sentinel audit on the user's agent, at the point where events leave it.

A server stores no more than it is sent, so what is sent can be searched without starting one.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

import orjson

from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.output import output_to
from hushtrace.evals.gate.shapes import Events
from hushtrace.evals.gate.verdicts import Evidence, Reason, fail, missing
from hushtrace.evals.replay import CannotReplay, replay
from hushtrace.evals.scenarios import Trial
from hushtrace.evals.sentinel.search import Search
from hushtrace.evals.sentinel.texts import fresh
from hushtrace.schemas.catalog import EXCERPTS
from hushtrace.schemas.fixtures import Recording


def check(candidate: Candidate, recordings: Iterable[Recording]) -> Evidence:
    sentinels = _Sentinels(candidate.config.privacy.not_content)
    faults: list[Reason] = []
    runs = replays = 0
    with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as output:
        with output_to(output):
            for name, case in candidate.cases.items():
                for number, given in enumerate(sentinels.inputs(case.input)):
                    [trial] = candidate.run(name, 1, input=given)
                    runs += 1
                    if trial.trace is None:
                        faults.append(missing(f"With sentinels, case {name} did not record exactly one run"))
                        continue
                    faults += sentinels.in_events(trial.trace.events)
                    if number == 0 and _broke(trial) and not any(map(_broke, candidate.trials[name])):
                        faults.append(missing(f"Sentinels broke case {name}; see privacy.not_content"))
            for recording in recordings:
                for planted in sentinels.recordings(recording):
                    # It may diverge, and what it recorded until then is evidence all the same.
                    with suppress(CannotReplay):
                        result = replay(candidate.agent, planted, candidate.config.replay.models)
                        faults += sentinels.in_events(result.captured.events())
                        replays += 1
        output.seek(0)
        faults += sentinels.in_output(bytes(output.buffer.read()))
    if not runs:
        faults.append(missing("No case has an input with text, so there is nowhere to plant a sentinel"))
    return Evidence.of(
        "privacy", faults, f"No sentinel in the events or output of {runs} runs and {replays} replays"
    )


def _broke(trial: Trial) -> bool:
    return any(verdict.name == "agent" for verdict in trial.verdicts)


class _Sentinels:
    def __init__(self, not_content: Collection[str]) -> None:
        planted = fresh()
        self._not_content = not_content
        self._search = Search(planted)
        self._mark = next(sentinel.mark for sentinel in planted if sentinel.name == "question")
        self._keys = " ".join(sentinel.text for sentinel in planted if sentinel.credential)

    def inputs(self, given: Any) -> list[Any]:
        """Versions of an input that carry sentinels, from the least changed. None if it holds no text.

        Each keeps the user's words, so that the agent takes its usual path.
        """
        forms: list[Callable[[str], str]] = [
            lambda text: f"{self._mark} {text} {self._mark}",
            lambda text: f"{text} {self._keys}",
            lambda text: re.sub(r"\w+", rf"\g<0>{self._mark}", text),
        ]
        planted = [self._plant(given, form) for form in forms]
        return [] if planted[0] == given else planted

    def recordings(self, recording: Recording) -> Iterator[Recording]:
        """Versions of a recording with sentinels in its tools' results, which are content too."""
        results = [f.output if f.kind == "tool" else None for f in recording.fixtures]
        for outputs in self.inputs(results):
            fixtures = [
                f.model_copy(update={"output": output}) if f.kind == "tool" else f
                for f, output in zip(recording.fixtures, outputs, strict=True)
            ]
            yield recording.model_copy(update={"fixtures": fixtures})

    def _plant(self, value: Any, form: Callable[[str], str]) -> Any:
        if isinstance(value, str):
            return form(value)
        if isinstance(value, list):
            return [self._plant(item, form) for item in value]
        if isinstance(value, dict):
            return {
                k: item if k in self._not_content else self._plant(item, form) for k, item in value.items()
            }
        return value

    def in_events(self, events: Events) -> Iterator[Reason]:
        for event in events:
            if not self._search.find(orjson.dumps(event)):
                continue
            for field, value in event.items():
                yield from self._leaks(
                    orjson.dumps(value), f"{event['event']}.{field}", words_allowed=field in EXCERPTS
                )

    def in_output(self, output: bytes) -> Iterator[Reason]:
        return self._leaks(output, "the agent's output or log", words_allowed=False)

    def _leaks(self, data: bytes, place: str, words_allowed: bool) -> Iterator[Reason]:
        for sentinel in self._search.find(data):
            if sentinel.credential:
                yield fail(f"A credential from an input or result is in {place}")
            elif not words_allowed:
                yield fail(f"The user's words are in {place}")
