"""What a model call costs, by genai-prices. A model's rates are worked out once, not for each call."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version
from typing import NamedTuple

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, Usage, _reported_usage_keys

TABLE_VERSION = f"genai-prices {version('genai-prices')}"
_QUARTER_HOUR = 15 * 60 * 10**6


class Tokens(NamedTuple):
    """Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def usage(self, units: Mapping[str, int]) -> Usage:
        counts = self._asdict()
        counts["output_reasoning_tokens"] = counts.pop("reasoning_tokens")
        return Usage(**{name: count for name, count in {**units, **counts}.items() if count})


class _Rates:
    """One price list as a fee and a rate for each kind of token, found by asking genai-prices."""

    def __init__(self, price: ModelPrice) -> None:
        def cost(*tokens: int) -> Decimal:
            return price.calc_price(Tokens(*tokens).usage({}))["total_price"]

        self.fee = cost()
        self.input, self.output = cost(1) - self.fee, cost(0, 1) - self.fee
        self.read, self.write = cost(1, 0, 1) - cost(1), cost(1, 0, 0, 1) - cost(1)
        self.reasoning = cost(0, 1, 0, 0, 1) - cost(0, 1)

    def cost(self, tokens: Tokens) -> Decimal:
        given, made, read, written, reasoned = tokens
        base = self.fee + self.input * given + self.output * made
        return base + self.read * read + self.write * written + self.reasoning * reasoned


class _Tariff:
    """A model's prices at one time. Past a long-context threshold, the whole call takes the higher tier."""

    def __init__(self, price: ModelPrice) -> None:
        self.price = price
        tiered = [value for value in vars(price).values() if isinstance(value, TieredPrices)]
        starts = sorted({tier.start for value in tiered for tier in value.tiers} | {-1}, reverse=True)
        self.tiers = [(start, _Rates(self._above(start))) for start in starts]

    def _above(self, start: int) -> ModelPrice:
        def flat(value: Decimal | TieredPrices | None) -> Decimal | None:
            if not isinstance(value, TieredPrices):
                return value
            return next((tier.price for tier in reversed(value.tiers) if tier.start <= start), value.base)

        return ModelPrice(**{name: flat(value) for name, value in vars(self.price).items()})


_tariffs: dict[int, _Tariff] = {}
"""By the identity of the price list, which each tariff keeps alive."""


def price(model: str, provider: str, at: int, tokens: Tokens, units: Mapping[str, int]) -> Decimal | None:
    """US dollars for a call made `at` (Unix microseconds), or None if that cannot be known."""
    tariff = _tariff(model, provider, at // _QUARTER_HOUR)
    if tariff is None or (units and not units.keys() <= _reported_usage_keys()):
        return None
    given, made, read, written, reasoned = tokens
    if units or read + written > given or reasoned > made:
        try:
            return tariff.price.calc_price(tokens.usage(units))["total_price"]
        except ValueError:
            return None
    for start, rates in tariff.tiers:
        if given > start:
            return rates.cost(tokens)
    return None


@lru_cache(16384)
def _tariff(model: str, provider: str, quarter_hour: int) -> _Tariff | None:
    """Prices change by date or by time of day, always on a quarter hour."""
    if (found := _model(model, provider)) is None:
        return None
    prices = found.get_prices(datetime.fromtimestamp(quarter_hour * 15 * 60, UTC))
    if id(prices) not in _tariffs:
        _tariffs[id(prices)] = _Tariff(prices)
    return _tariffs[id(prices)]


@lru_cache(4096)
def _model(model: str, provider: str) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model, None, provider or None, None)[1]
    except LookupError:
        return None
