"""The calls that a recording expects, and which of them may come next."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from hushtrace.evals.replay.results import CannotReplay, Divergence
from hushtrace.evals.replay.values import same
from hushtrace.schemas.fixtures import Fixture, Recording

_NEEDED = ("input", "output", "response", "error")


class Request(NamedTuple):
    subagent: str
    """Empty for the run's own calls."""
    kind: str
    name: str
    arguments: Any

    @property
    def where(self) -> str:
        return f"{self.kind} {self.name}" + (f" in {self.subagent}" if self.subagent else "")

    def shown(self) -> dict[str, Any]:
        return {self.kind: self.name, "arguments": self.arguments} | (
            {"subagent": self.subagent} if self.subagent else {}
        )


@dataclass(eq=False)
class Cue:
    fixture: Fixture
    request: Request
    signature: bytes
    inside: str | None
    """The span of the call that made this one. Skipping that call's work skips this call too."""
    position: int = 0
    after: "Cue | None" = None
    rank: int = 0
    """It is the nth call of its signature in its lane."""


class Script:
    """Raises `CannotReplay` for a recording with gaps. Callers must take turns."""

    def __init__(self, recording: Recording, kinds: Collection[str]) -> None:
        self._fixtures = {fixture.span_id: fixture for fixture in recording.fixtures}
        self.run = _root(recording)
        cues = [self._cue(fixture, kinds) for fixture in recording.fixtures if fixture.kind in kinds]
        own = [cue for cue in cues if cue.inside is None]
        for fixture in (self.run, *(cue.fixture for cue in own)):
            require_whole(fixture)
        self._line_up(own)
        self._pending, self._nested = dict.fromkeys(own), [cue for cue in cues if cue.inside]
        self._made: Counter[bytes] = Counter()
        self.length = len(own)

    def _above(self, fixture: Fixture) -> Iterator[Fixture]:
        for _ in self._fixtures:
            if (parent := self._fixtures.get(fixture.parent_span_id or "")) is None:
                return
            yield (fixture := parent)

    def _runs(self, fixture: Fixture) -> list[Fixture]:
        return [above for above in self._above(fixture) if above.kind == "run"]

    def _cue(self, fixture: Fixture, kinds: Collection[str]) -> Cue:
        runs = self._runs(fixture)
        request = Request(runs[0].name if len(runs) > 1 else "", fixture.kind, fixture.name, fixture.input)
        inside = next(
            (above.span_id for above in self._above(fixture) if above.kind in kinds), fixture.within
        )
        return Cue(fixture, request, orjson.dumps(tuple(request), option=orjson.OPT_SORT_KEYS), inside)

    def _line_up(self, cues: list[Cue]) -> None:
        last: dict[str, Cue] = {}
        ranks: Counter[tuple[str, bytes]] = Counter()
        for position, cue in enumerate(cues, 1):
            lane = self._lane(cue.fixture)
            ranks[lane, cue.signature] += 1
            cue.position, cue.after, cue.rank = position, last.get(lane), ranks[lane, cue.signature]
            last[lane] = cue

    def _lane(self, fixture: Fixture) -> str:
        """Calls of one lane must keep their order. A pool's thread does unrelated jobs, so it is none."""
        if fixture.lane and fixture.lane.startswith("task"):
            return fixture.lane
        lane = fixture.span_id
        for run in self._runs(fixture) or [self.run]:
            if run.lane != fixture.lane:
                break
            lane = run.span_id
        return lane

    def _is_due(self, cue: Cue) -> bool:
        """Equal calls of two lanes cannot be told apart, so either counts for both."""
        before = cue.after
        while before is not None and before in self._pending:
            if self._made[before.signature] < before.rank:
                return False
            before = before.after
        return True

    def take(self, request: Request, open_calls: Collection[str]) -> Cue | Divergence:
        """The recorded call that answers this one."""
        for cue in self._nested if open_calls else ():
            if cue.inside in open_calls and _answers(cue, request):
                self._nested.remove(cue)
                return cue
        for cue in self._pending:
            if _answers(cue, request) and self._is_due(cue):
                del self._pending[cue]
                self._made[cue.signature] += 1
                return cue
        return self._divergence(request)

    def _divergence(self, request: Request) -> Divergence:
        due = [cue for cue in self._pending if self._is_due(cue)]
        if not due:
            return Divergence("extra_call", self.length + 1, request.where, None, request.shown())
        # It was made, but later: the calls before it were passed over.
        later = any(_answers(cue, request) for cue in self._pending)
        if not later and (cue := next((cue for cue in due if cue.request[:3] == request[:3]), None)):
            return Divergence(
                "other_arguments", cue.position, request.where, cue.request.arguments, request.arguments
            )
        return Divergence(
            "another_call", due[0].position, request.where, due[0].request.shown(), request.shown()
        )

    def unmade(self) -> Divergence | None:
        if (cue := next(iter(self._pending), None)) is None:
            return None
        return Divergence("missing_call", cue.position, cue.request.where, cue.request.shown(), None)


def _answers(cue: Cue, request: Request) -> bool:
    return cue.request[:3] == request[:3] and same(cue.request.arguments, request.arguments)


def _root(recording: Recording) -> Fixture:
    if recording.missing:
        raise CannotReplay(
            f"The recording lacks {recording.missing:,} of its fixtures: "
            "they were sampled out, expired, undelivered or sealed to another key"
        )
    if recording.subagents:
        raise CannotReplay(f"The recording lacks the fixtures of the sub-agent {recording.subagents[0]}")
    if (run := next((fixture for fixture in recording.fixtures if fixture.kind == "run"), None)) is None:
        raise CannotReplay(
            "The recording has no run; set HUSHTRACE_CAPTURE=fixture on the agent and the server"
        )
    if run.status is None:
        raise CannotReplay("The recorded run has not ended")
    return run


def require_whole(fixture: Fixture) -> None:
    for name in _NEEDED:
        # A streamed reply is replayed from the result that was assembled from it.
        if name in fixture.omitted and not (name == "response" and fixture.output is not None):
            reason = fixture.omitted[name]
            raise CannotReplay(f"The {name} of {fixture.kind} {fixture.name} was not recorded ({reason})")
