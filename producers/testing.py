"""Assert on events in your own tests."""

from typing import Any

import orjson

from hushtrace.producers.capturing import Captured, capture
from hushtrace.producers.producer import Producer
from hushtrace.producers.recorder import TEST_KEY
from hushtrace.schemas import records

__all__ = ["TEST_KEY", "Captured", "CapturingProducer", "capture"]


class _Memory:
    def __init__(self) -> None:
        self.lines: list[bytes] = []

    def send(self, record: bytes) -> int:
        self.lines += records.unpack(record).split(b"\n")
        return 0

    def close(self) -> None:
        """Nothing is open, and the lines stay readable."""


class CapturingProducer(Producer):
    """A producer that needs no server or key, and keeps exactly what it would have sent."""

    _POLLS = False

    def __init__(self, **keywords: Any) -> None:
        memory = self._memory = _Memory()
        options: dict[str, Any] = {"key": TEST_KEY} | keywords
        super().__init__(transport=lambda: memory, **options)

    def lines(self) -> list[bytes]:
        """Everything recorded so far, as lines of JSON."""
        self.flush(timeout=60)
        return list(self._memory.lines)

    def events(self, kind: str | None = None) -> list[dict[str, Any]]:
        """Everything recorded so far, in order, or only the events of one kind."""
        return [event for event in map(orjson.loads, self.lines()) if kind in (None, event["event"])]
