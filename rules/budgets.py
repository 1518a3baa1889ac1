"""Limits on what agents use, and the meters that count toward them."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

Mode = Literal["observe", "enforce"]
Measure = Literal["tokens", "steps", "seconds", "cost_usd"]
Period = Literal["day", "month"]
EACH_SUBJECT = "*"
MAX_LIMIT = 10**18


class Firing(NamedTuple):
    """Why a rule fired, as the fields of a `rule_fired` event."""

    rule: str
    mode: Mode
    scope: str
    measure: str
    threshold: Decimal
    observed: Decimal
    unknown_calls: int | None = None


@dataclass(eq=False, slots=True)
class Meter:
    """One limit, and how much of it is used. Callers that share one must take turns."""

    rule: str
    mode: Mode
    scope: str
    measure: Measure
    limit: Decimal
    counted: Decimal = Decimal(0)
    """What this process has counted."""
    elsewhere: Decimal = Decimal(0)
    """What the server knows of beyond that."""
    unknown_calls: int = 0
    reported: bool = False
    began: float = field(default_factory=time.monotonic)

    @property
    def used(self) -> Decimal:
        if self.measure == "seconds":
            return Decimal(int((time.monotonic() - self.began) * 1e6)).scaleb(-6)
        return self.counted + self.elsewhere

    def refuses(self, new_step: bool) -> bool:
        """Whether nothing is left for more work. The last allowed step may still make its calls."""
        return self.used >= self.limit and (new_step or self.measure != "steps")

    def add(self, amount: Decimal | int | None, complete: bool = True) -> None:
        self.counted += amount or 0
        self.unknown_calls += amount is None or not complete

    def firing(self, mode: Mode) -> Firing:
        unknown = self.unknown_calls if self.measure in ("tokens", "cost_usd") else None
        return Firing(self.rule, mode, self.scope, self.measure, self.limit, self.used, unknown)


def quota_scope(subject: str, period: Period) -> str:
    return f"{'subject' if subject else 'tenant'}_{period}"


def period_bounds(period: Period, now: datetime) -> tuple[datetime, datetime]:
    """The UTC day or month that holds `now`: its first moment, and the first of the next."""
    day = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return day, day + timedelta(days=1)
    first = day.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)


def plain(amount: Decimal) -> str:
    """Every digit that matters, with no exponent."""
    text = f"{amount:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
