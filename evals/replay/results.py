"""The two ways in which a replay does not pass."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

Kind = Literal["another_call", "other_arguments", "extra_call", "missing_call", "outcome", "output"]
_SHOWN = 300


class CannotReplay(ValueError):
    """The recording or the agent gives no evidence either way. The message says what to change."""


@dataclass(frozen=True)
class Divergence:
    """`expected` and `actual` hold fixtures' values: credentials are scrubbed, and personal data is not."""

    kind: Kind
    position: int
    """Among the replayed calls, from 1. The run's own end comes after the last."""
    where: str
    """The call or run, by name."""
    expected: Any
    actual: Any

    @property
    def summary(self) -> str:
        """Without any value, so fit for a log."""
        return f"{self.kind.replace('_', ' ')} at position {self.position} ({self.where})"

    def __str__(self) -> str:
        return f"{self.summary}: expected {_short(self.expected)}, got {_short(self.actual)}"


def _short(value: Any) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
