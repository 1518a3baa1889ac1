"""What a model call costs, by genai-prices. A model's rates are worked out once, not for each call."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version
from typing import NamedTuple

from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    Provider,
    Tier,
    TieredPrices,
    Usage,
    _reported_usage_keys,
)

from hushtrace.pricing.names import find

TABLE_VERSION = f"genai-prices {version('genai-prices')}"
_QUARTER_HOUR = 15 * 60 * 10**6
_STANDARD = {"default", "standard", "auto", "on_demand", "standard_only", "unspecified"}
_SHORTEST_AUDIO = {"whisper-large-v3": 10, "whisper-large-v3-turbo": 10}
"""Seconds that Groq bills at least."""
_HALF_PRICE: dict[str, tuple[tuple[str, ...], set[str]]] = {
    "anthropic": (("claude",), {"batch"}),
    "google": (("gemini",), {"batch", "flex"}),
    "openai": (("gpt", "o1", "o3", "o4", "text-embedding"), {"batch", "flex"}),
}
"""The models and tiers for which a maker has always charged half for tokens."""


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

    def __init__(self, price: ModelPrice, shortest_audio: int = 0, knows_cache: bool = True) -> None:
        self._price, self._shortest_audio, self._knows_cache = price, shortest_audio, knows_cache
        tiered = [value for value in vars(price).values() if isinstance(value, TieredPrices)]
        starts = sorted({tier.start for value in tiered for tier in value.tiers} | {-1}, reverse=True)
        self._tiers = [(start, _Rates(self._above(start))) for start in starts]

    def cost(self, tokens: Tokens, units: Mapping[str, int]) -> Decimal | None:
        """None for a unit that the table does not know, or counts that contradict each other."""
        given, made, read, written, reasoned = tokens
        if not self._knows_cache and (read or written):
            return None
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


_tariffs: dict[tuple[str, int, bool], Tariff] = {}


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
    time = datetime.fromtimestamp(quarter_hour * 15 * 60, UTC)
    prices: ModelPrice | None = info.get_prices(time)
    knows_cache = True
    if tier := plain_tier(tier):
        prices, knows_cache = _tier_prices(seller, info, time, tier)
    if prices is None:
        return None
    key = (repr(prices), _SHORTEST_AUDIO.get(info.id, 0) if seller.id == "groq" else 0, knows_cache)
    if key not in _tariffs:
        _tariffs[key] = Tariff(prices, *key[1:])
    return _tariffs[key]


def _tier_prices(
    seller: Provider, info: ModelInfo, time: datetime, tier: str
) -> tuple[ModelPrice | None, bool]:
    """A tier's prices, and whether they hold for cached tokens. Never the standard price by default."""
    if not any(info is own for own in seller.models):
        return None, False  # A maker's tiers do not hold for a reseller.
    variants = [each for each in info.price_variants or () if list(each.when.values()) == [tier]]
    for variant in variants:
        if not variant.constraint or variant.constraint.active(time):
            return info.get_prices(time, variant.when), True
    families, tiers = _HALF_PRICE.get(seller.id, ((), set()))
    if tier not in tiers or not info.id.startswith(families):
        return None, False
    # Anthropic halves its cache rates too. OpenAI and Google do so only for some models.
    standard = vars(info.get_prices(time)).items()
    halved = {name: _half(rate) if rate and name.endswith("_mtok") else rate for name, rate in standard}
    return ModelPrice(**halved), seller.id == "anthropic"


def _half(rate: Decimal | TieredPrices) -> Decimal | TieredPrices:
    if isinstance(rate, TieredPrices):
        return TieredPrices(rate.base / 2, [Tier(tier.start, tier.price / 2) for tier in rate.tiers])
    return rate / 2
