"""Divert what every producer in this process records, so that an agent can be tested unchanged."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any

import orjson

from hushtrace.producers.buffer import Render, new_span_ids
from hushtrace.producers.fixtures import Fixtures
from hushtrace.producers.guard import Rulebook
from hushtrace.producers.recorder import DEFAULT_BUFFER_BYTES, Recorder
from hushtrace.producers.runs import Run
from hushtrace.schemas.fixtures import Fixture, Recording, joined

if TYPE_CHECKING:
    from hushtrace.producers.playing import Player


class _Lines:
    """Takes a buffer's place. Lines are written only when read, so that the agent's timing stays true."""

    def __init__(self) -> None:
        self.span_ids = new_span_ids()
        self._waiting: deque[Render] = deque()
        self._lines: list[bytes] = []
        self._lock = Lock()

    def put(self, render: Render, *_: Any) -> None:
        self._waiting.append(render)

    def warn(self, message: str) -> None:
        """Nothing is being delivered."""

    def read(self) -> list[bytes]:
        with self._lock:
            while self._waiting:
                self._lines.append(self._waiting.popleft()().rstrip())
            return list(self._lines)


class StandIn(Recorder):
    """Has a recorder's settings, key and rules in code, and nothing that a server told it."""

    def __init__(self, original: Recorder, captured: "Captured") -> None:
        super().__init__(original._settings, DEFAULT_BUFFER_BYTES, {})
        self._buffer, self._player = captured._events, captured._player
        self._rules = Rulebook(self._settings, original._rules._default, original._rules._in_code)
        self._rules.guards_all = self._player is not None
        # The redactor still keeps events to the agent's own level.
        self._values.keeps_content = self._values.keeps_fixtures = True
        self.fixtures = Fixtures(self._settings, captured._fixtures.put)
        self._put = self.fixtures.beside(captured._events.put, self._settings.capture == "fixture")

    def _acting(self) -> Recorder:
        return self

    def _intake(self, parent: Run | None, allowed: bool) -> Callable[..., None]:
        return self._put if allowed else _Lines().put


class Captured:
    """What was recorded. It stays readable after the block."""

    def __init__(self, player: "Player | None" = None) -> None:
        self._events, self._fixtures, self._player = _Lines(), _Lines(), player
        self._stand_ins: dict[Recorder, Recorder] = {}

    def _stand_in(self, original: Recorder) -> Recorder:
        return self._stand_ins.get(original) or self._stand_ins.setdefault(original, StandIn(original, self))

    def lines(self) -> list[bytes]:
        """The events as they would have been sent, at the agent's own capture level."""
        return self._events.read()

    def events(self, kind: str | None = None) -> list[dict[str, Any]]:
        return [event for event in map(orjson.loads, self.lines()) if kind in (None, event["event"])]

    @property
    def invalid_values(self) -> int:
        """How many values were left out of the events, as in `Producer.stats()`."""
        self.lines()
        return sum(stand_in._values.invalid for stand_in in list(self._stand_ins.values()))

    @property
    def invalid_fields(self) -> list[str]:
        """The fields that they were meant for. An unknown option or an unreadable time has none."""
        self.lines()
        return sorted(
            {f for stand_in in list(self._stand_ins.values()) for f in stand_in._values.invalid_fields}
        )

    def fixtures(self) -> list[Fixture]:
        """Every run and call with its values, as the vault would give them, whatever the capture level."""
        return joined(Fixture(**orjson.loads(line)["part"]) for line in self._fixtures.read())

    def recording(self) -> Recording:
        """For `replay`: the first run, with all that was recorded beside it."""
        events = self.events("run_started")
        parents = {step["span_id"]: step.get("parent_span_id") for step in self.events("step_started")}
        recording = Recording(
            run_id=events[0]["run_id"] if events else "", fixtures=self.fixtures(), missing=0
        )
        return recording.including([], parents)


@contextmanager
def capture(player: "Player | None" = None) -> Iterator[Captured]:
    """Keep here, and do not send, the runs that begin in the block, on any thread and from any producer.

    A producer that is made in the block needs no key or token. Blocks may nest, but not cross.
    """
    outer, captured = Recorder._captured, Captured(player)
    Recorder._captured = captured
    try:
        yield captured
    finally:
        Recorder._captured = outer
