"""A budget, as users write it."""

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Literal, get_args

from hushtrace.rules.budgets import MAX_LIMIT, Measure, Meter, Mode
from hushtrace.schemas.settings import ConfigurationError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for one run with its sub-agents or, `per="request"`, for all runs that share a `request_id`.

    It holds no count, so one serves any number of runs. Raises `ConfigurationError` if it is wrong.
    """

    tokens: int | None = None
    """Input and output together."""
    steps: int | None = None
    """A call outside any step is a step of its own."""
    seconds: float | None = None
    cost_usd: Decimal | str | float | None = None
    mode: Mode = "observe"
    per: Literal["run", "request"] = "run"

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ConfigurationError("Budget: mode must be 'observe' or 'enforce'")
        if self.per not in ("run", "request"):
            raise ConfigurationError("Budget: per must be 'run' or 'request'")
        if not self.meters():
            raise ConfigurationError("Budget: give at least one of tokens, steps, seconds and cost_usd")
        if self.cost_usd is not None:
            load_price_table()

    def meters(self) -> list[Meter]:
        """A new meter for each limit."""
        return [
            Meter("budget", self.mode, self.per, measure, _limit(measure, given))
            for measure in get_args(Measure)
            if (given := getattr(self, measure)) is not None
        ]


def _limit(measure: Measure, given: object) -> Decimal:
    whole = measure in ("tokens", "steps")
    try:
        if 0 <= (limit := Decimal(str(given))) <= MAX_LIMIT and not (whole and limit % 1):
            return limit
    except InvalidOperation:
        pass
    raise ConfigurationError(f"Budget: {measure} must be a {'whole ' * whole}number from 0 to 10^18")


def load_price_table() -> None:
    """Takes a third of a second the first time, which no call should wait for."""
    from genai_prices.data_snapshot import get_snapshot

    import hushtrace.pricing.prices  # noqa: F401

    get_snapshot()
