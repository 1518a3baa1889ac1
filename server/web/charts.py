"""Figures over time, as charts.html lays them out and charts.js draws them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple, Self, TypeVar

from hushtrace.queries import Scope
from hushtrace.queries.overview import first_run_at
from hushtrace.schemas import display
from hushtrace.sinks.store import Store

Group = TypeVar("Group")
MOST_BUCKETS = 75
STEPS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1), "day": timedelta(days=1)}
"""The dimensions of time that health and costs share, finest first."""


class Cell(NamedTuple):
    value: float | Decimal | None
    """None is drawn as a gap."""
    text: str
    complete: bool = True


class Bucket(NamedTuple):
    start: datetime
    since: datetime
    until: datetime
    """With `since`, the part of the bucket that is in the scope."""
    cells: list[Cell]


@dataclass(frozen=True)
class Timeline:
    """A period, cut into buckets that suit its length."""

    scope: Scope
    since: datetime
    until: datetime

    @classmethod
    def of(cls, store: Store, scope: Scope) -> Self:
        until = scope.until or datetime.now(UTC)
        return cls(scope, scope.since or first_run_at(store, scope) or until, until)

    @property
    def by(self) -> str:
        fitting = (name for name, step in STEPS.items() if self.until - self.since <= MOST_BUCKETS * step)
        return next(fitting, "day")

    @property
    def step(self) -> timedelta:
        return STEPS[self.by]

    def buckets(self, groups: Mapping[str, Group], cells: Callable[[Group], list[Cell]]) -> list[Bucket]:
        """From groups by the time at which they start. An empty bucket has no group, and stays out."""
        found = []
        for time, group in sorted(groups.items()):
            start = datetime.fromisoformat(time).replace(tzinfo=UTC)
            end = start + self.step
            since, until = max(start, self.scope.since or start), min(end, self.scope.until or end)
            found.append(Bucket(start, since, until, cells(group)))
        return found


def dollars(amount: Decimal, complete: bool) -> Cell:
    return _total(amount, display.dollars(amount, complete), complete)


def counted(number: int, complete: bool = True) -> Cell:
    return _total(number, display.count(number, complete), complete)


def _total(amount: int | Decimal, text: str, complete: bool) -> Cell:
    return Cell(amount if amount or complete else None, text, complete)
