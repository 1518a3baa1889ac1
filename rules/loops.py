"""Cycles in a run's tool calls, from digests alone."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_PERIOD = 8


class Action(NamedTuple):
    """One finished tool call. Actions sort into the order in which the agent took them."""

    step: int
    time: int
    id: str
    tool: str
    signature: Hashable
    """Equal for two actions that did the same thing and got the same answer."""


def signature(id: str, tool: str, arguments: str, result: str, failed: bool, polling: bool) -> Hashable:
    """A changed result is progress, but a changed failure is not. What is unknown equals nothing."""
    if (polling and not failed) or not (arguments or result or failed):
        return id
    return tool, arguments, failed or result


@dataclass(slots=True)
class Loop:
    first: int
    last: int
    period: int


def _length(period: int) -> int:
    """How many actions make a loop: three turns of a short cycle, two of a long one."""
    return period * (3 if period < 4 else 2)


class LoopDetector:
    """Takes actions in any order, and looks again only from the earliest new one."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.loops: list[Loop] = []
        self._signatures: list[Hashable] = []

    def add(self, actions: list[Action]) -> None:
        start = bisect_left(self.actions, min(actions))
        self.actions[start:] = tail = sorted(self.actions[start:] + actions)
        self._signatures[start:] = [action.signature for action in tail]
        self._rewind(start)
        signatures = self._signatures
        for position in range(max(start, 2), len(signatures)):
            if signatures[position] in signatures[max(position - MAX_PERIOD, 0) : position]:
                self._inspect(position)

    def evidence(self, loop: Loop) -> dict[str, Any]:
        """Steps are the run's own numbers, or positions among its tool calls if it has none."""
        first, last = self.actions[loop.first], self.actions[loop.last]
        return {
            "first_step": first.step if last.step else loop.first + 1,
            "last_step": last.step or loop.last + 1,
            "period": loop.period,
            "repeats": (loop.last - loop.first + 1) // loop.period,
            "tools": [action.tool for action in self.actions[loop.first : loop.first + loop.period]],
        }

    def _rewind(self, start: int) -> None:
        while self.loops and self.loops[-1].first + _length(self.loops[-1].period) > start:
            self.loops.pop()
        if self.loops:
            self.loops[-1].last = min(self.loops[-1].last, start - 1)

    def _inspect(self, position: int) -> None:
        seen, end = self._signatures, position + 1
        latest = self.loops[-1] if self.loops else None
        if latest and latest.last == position - 1 and seen[position] == seen[position - latest.period]:
            latest.last = position
            return
        for period in range(1, MAX_PERIOD + 1):
            first = end - _length(period)
            if (
                first > (latest.last if latest else -1)
                and seen[first : end - period] == seen[first + period : end]
            ):
                self.loops.append(Loop(first, position, period))
                return
