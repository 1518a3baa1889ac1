"""Rules over a window of time: when a figure is in breach, and when breaches are one episode."""

from decimal import Decimal
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hushtrace.rules.budgets import MAX_LIMIT

Metric = Literal["success_rate", "p95_ms", "tokens_per_run", "spend_usd", "denial_rate"]
_RATES = ("success_rate", "denial_rate")
_DAY = 86_400


class Reading(NamedTuple):
    value: Decimal | None
    sample: int
    complete: bool = True


class WindowRule(BaseModel):
    # A misspelt `profile` would otherwise watch every workload.
    model_config = ConfigDict(extra="forbid")

    metric: Metric
    window_seconds: int = Field(900, ge=60, le=31 * _DAY)
    threshold: Decimal | None = Field(None, ge=0, le=MAX_LIMIT, decimal_places=12)
    worse_by: Decimal | None = Field(
        None, gt=0, le=1000, decimal_places=12, description="Than the baseline: points of a rate, or a share"
    )
    baseline_seconds: int = Field(7 * _DAY, ge=60, le=92 * _DAY)
    min_sample: int = Field(
        default_factory=lambda given: 1 if given.get("metric") == "spend_usd" else 20, ge=1, le=10**9
    )

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if (self.threshold is None) == (self.worse_by is None):
            raise ValueError("give either a threshold or how much worse than the baseline")
        if self.metric in _RATES and (self.threshold or self.worse_by or 0) > 1:
            raise ValueError("a rate is between 0 and 1, so write 95% as 0.95")
        return self

    def limit(self, baseline: Reading | None) -> Decimal | None:
        """The worst value that is no breach, or None while the baseline is too thin to say."""
        if self.worse_by is None:
            return self.threshold
        if baseline is None or baseline.value is None or baseline.sample < self.min_sample:
            return None
        if self.metric == "success_rate":
            return baseline.value - self.worse_by
        return baseline.value + self.worse_by * (1 if self.metric in _RATES else baseline.value)

    def breached(self, reading: Reading, limit: Decimal | None) -> bool | None:
        """None when there is too little evidence either way."""
        if reading.value is None or limit is None:
            return None
        breach = reading.value < limit if self.metric == "success_rate" else reading.value > limit
        # Spend is a sum, so a quiet window is real evidence that it is low.
        settled = reading.sample >= self.min_sample or (self.metric == "spend_usd" and not breach)
        return breach if settled else None


KAFKA_LAG = "kafka-lag"
"""The built-in alert's name, and the key of its episodes."""


class Episode(NamedTuple):
    """A rule's latest episode. Its number depends on no clock, so servers agree on it."""

    number: int = 0
    firing: bool = False
    at: int = 0
    """In Unix seconds, its last breach or its end."""

    def after(self, breached: bool | None, now: int, window: int) -> "Episode":
        """An episode ends a whole window after its last breach, so a figure that hovers raises one."""
        if breached is None or now <= self.at:
            return self
        if breached:
            return Episode(self.number + (not self.firing), True, now)
        return Episode(self.number, False, now) if self.firing and now - self.at >= window else self
