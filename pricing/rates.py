"""What a model call costs, by genai-prices. A model's rates are worked out once, not for each call."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version
from typing import NamedTuple

from genai_prices.types import ModelPrice, TieredPrices, Usage, _reported_usage_keys

from hushtrace.pricing.names import find

TABLE_VERSION = f"genai-prices {version('genai-prices')}"
_QUARTER_HOUR = 15 * 60 * 10**6
_STANDARD = {"default", "standard", "auto", "on_demand", "standard_only", "unspecified"}
_SHORTEST_AUDIO = {"whisper-large-v3": 10, "whisper-large-v3-turbo": 10}
"""Seconds that Groq bills at least."""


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
        total = self.fee + self.input * given + self.output * made
        if read:
            total += self.read * read
        if written or reasoned:
            total += self.write * written + self.reasoning * reasoned
        return total


class Tariff:
    """A model's prices at one time. Past a long-context threshold, the whole call takes the higher tier."""

    def __init__(self, price: ModelPrice, shortest_audio: int = 0) -> None:
        self._price, self._shortest_audio = price, shortest_audio
        tiered = [value for value in vars(price).values() if isinstance(value, TieredPrices)]
        starts = sorted({tier.start for value in tiered for tier in value.tiers} | {-1}, reverse=True)
        self._tiers = [(start, _Rates(self._above(start))) for start in starts]

    def cost(self, tokens: Tokens, units: Mapping[str, int]) -> Decimal | None:
        """None for a unit that the table does not know, or counts that contradict each other."""
        given, made, read, written, reasoned = tokens
        if not units and read + written <= given and reasoned <= made:
            for start, rates in self._tiers:
                if given > start:
                    return rates.cost(tokens)
        if not units.keys() <= _reported_usage_keys():
            return None
        if self._shortest_audio and (heard := units.get("audio_seconds") or units.get("input_audio_seconds")):
            billed = max(heard, self._shortest_audio)
            units = {**units, "audio_seconds": billed, "input_audio_seconds": billed}
        try:
            return self._price.calc_price(tokens.usage(units))["total_price"]
        except ValueError:
            return None

    def _above(self, start: int) -> ModelPrice:
        def flat(value: Decimal | TieredPrices | None) -> Decimal | None:
            if not isinstance(value, TieredPrices):
                return value
            return next((tier.price for tier in reversed(value.tiers) if tier.start <= start), value.base)

        return ModelPrice(**{name: flat(value) for name, value in vars(self._price).items()})


_tariffs: dict[tuple[str, int], Tariff] = {}


def price(
    model: str, provider: str, at: int, tokens: Tokens, units: Mapping[str, int], tier: str = ""
) -> Decimal | None:
    """US dollars for a call made `at` (Unix microseconds), or None if that cannot be known."""
    tariff = _tariff(model, provider, at // _QUARTER_HOUR, tier)
    return tariff.cost(tokens, units) if tariff else None


def plain_tier(tier: str) -> str:
    """One spelling for each service tier. The standard one is empty."""
    tier = tier.lower().removeprefix("on_demand_")
    return "" if tier in _STANDARD else tier


@lru_cache(16384)
def _tariff(model: str, provider: str, quarter_hour: int, tier: str) -> Tariff | None:
    """Prices change by date or by time of day, always on a quarter hour."""
    if (found := find(model, provider)) is None:
        return None
    seller, info = found
    time, context = datetime.fromtimestamp(quarter_hour * 15 * 60, UTC), None
    if tier := plain_tier(tier):
        # The table would fall back on the standard price, which is not what a batch costs. Nor do a
        # maker's tiers hold for a reseller.
        variants = info.price_variants if any(info is own for own in seller.models) else None
        offered = (v.when for v in variants or () if not v.constraint or v.constraint.active(time))
        if not (context := next((when for when in offered if list(when.values()) == [tier]), None)):
            return None
    prices = info.get_prices(time, context)
    key = (repr(prices), _SHORTEST_AUDIO.get(info.id, 0) if seller.id == "groq" else 0)
    if key not in _tariffs:
        _tariffs[key] = Tariff(prices, key[1])
    return _tariffs[key]
