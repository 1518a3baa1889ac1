"""The user's price file: its format, and errors that name the entry at fault."""

import tomllib
import unicodedata
from collections.abc import Hashable
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from genai_prices.types import ModelPrice, Tier, TieredPrices
from genai_prices.units import _get_registry
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushtrace.pricing.names import provider_id
from hushtrace.pricing.rates import Tariff, plain_tier
from hushtrace.schemas.settings import ConfigurationError

MAX_BYTES = 4 * 2**20
_Amount = Annotated[Decimal, Field(ge=0, le=10**9)]
_Rate = Annotated[Decimal, Field(ge=Decimal("1e-9"), le=10**9)]
_Currency = Annotated[str, Field(pattern="^[A-Z]{3}$")]
_Day = Annotated[date, Field(strict=True)]


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower()


def seller(provider: str) -> str:
    return provider_id(folded(provider)) or folded(provider)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Entry(_Table):
    """In force from its first day (UTC) until `until`, or until a later entry for the same thing starts."""

    start: _Day = Field(date.min, alias="from")
    until: _Day = date.max

    @property
    def subject(self) -> Hashable:
        raise NotImplementedError

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.until <= self.start:
            raise ValueError("`until` must be after `from`")
        return self


class LongContext(_Table):
    above: int = Field(ge=0)
    prices: dict[str, _Amount]


class Model(Entry):
    name: Annotated[str, AfterValidator(folded)] = ""
    provider: Annotated[str, AfterValidator(seller)] = ""
    tier: Annotated[str, AfterValidator(plain_tier)] | None = None
    currency: _Currency = "USD"
    prices: dict[str, _Amount] = {}
    long_context: LongContext | None = None
    discount_percent: Annotated[Decimal, Field(ge=0, le=100)] | None = None

    @property
    def subject(self) -> tuple[str, str, str | None]:
        """A discount without a tier holds for every tier; rates without one for the standard tier alone."""
        return self.name, self.provider, "" if self.prices and self.tier is None else self.tier

    @cached_property
    def tariff(self) -> Tariff:
        prices: dict[str, Decimal | TieredPrices] = dict(self.prices)
        if long := self.long_context:
            for key, higher in long.prices.items():
                prices[key] = TieredPrices(self.prices[key], [Tier(long.above, higher)])
        return Tariff(ModelPrice(**prices))

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.prices) == (self.discount_percent is not None):
            raise ValueError("give either `prices` or `discount_percent`")
        if not self.prices:
            if not (self.name or self.provider):
                raise ValueError("a discount needs a `name` or a `provider`")
            if self.currency != "USD" or self.long_context:
                raise ValueError("a discount takes no `currency` or `long_context`")
            return self
        if not self.name:
            raise ValueError("`prices` need a `name`")
        if unknown := self.prices.keys() - _get_registry()._all_price_keys:
            raise ValueError(f"unknown price {min(unknown)!r}; prices have names such as `input_mtok`")
        if ("input_mtok" in self.prices) != ("output_mtok" in self.prices):
            raise ValueError("give both `input_mtok` and `output_mtok`, with 0 for one that is free")
        if self.long_context and not self.long_context.prices.keys() <= self.prices.keys():
            raise ValueError("each price of `long_context` must also be in `prices`")
        _ = self.tariff  # genai-prices refuses prices that leave some usage ambiguous.
        return self


class Tool(Entry):
    name: str = Field(min_length=1)
    per_call: _Amount
    currency: _Currency = "USD"

    @property
    def subject(self) -> str:
        return self.name


class ExchangeRate(Entry):
    start: _Day = Field(alias="from")
    currency: _Currency
    per_usd: _Rate | None = None
    usd: _Rate | None = None

    @property
    def subject(self) -> str:
        return self.currency

    def to_usd(self, amount: Decimal) -> Decimal:
        return amount / self.per_usd if self.per_usd else amount * (self.usd or 0)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.per_usd is None) == (self.usd is None):
            raise ValueError("give either `per_usd` (units to the dollar) or `usd` (dollars to the unit)")
        return self


class PriceFile(_Table):
    version: str = Field(min_length=1, max_length=64)
    models: list[Model] = []
    tools: list[Tool] = []
    exchange_rates: list[ExchangeRate] = []

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        currencies = {"USD"} | {rate.currency for rate in self.exchange_rates}
        for section in ("models", "tools", "exchange_rates"):
            seen: dict[Hashable, int] = {}
            for number, entry in enumerate(getattr(self, section), 1):
                place = _place(section, number, vars(entry))
                if (first := seen.setdefault((entry.subject, entry.start), number)) != number:
                    raise ValueError(f"{place}: starts on the same day as entry {first}")
                if entry.currency not in currencies:
                    raise ValueError(f"{place}: no exchange rate is given for {entry.currency}")
        return self


def read(path: Path) -> PriceFile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"larger than {MAX_BYTES:,} bytes")
        given = tomllib.loads(content.decode("utf-8-sig"), parse_float=Decimal)
        return PriceFile.model_validate(given)
    except ValidationError as error:
        fault = "; ".join(_describe(given, fault["loc"], fault["msg"]) for fault in error.errors()[:5])
    except UnicodeDecodeError:
        fault = "save the file as UTF-8"
    except (OSError, ValueError) as error:
        fault = getattr(error, "strerror", None) or str(error)
    raise ConfigurationError(f"HUSHTRACE_PRICES ({path.name}): {fault}")


def _describe(given: dict[str, Any], where: tuple[Any, ...], message: str) -> str:
    if len(where) > 1 and isinstance(where[1], int):
        where = (_place(where[0], where[1] + 1, given[where[0]][where[1]]), *where[2:])
    message = message.removeprefix("Value error, ").replace("valid date", "date like 2026-06-01, unquoted")
    return ": ".join((*map(str, where), message))


def _place(section: str, number: int, entry: object) -> str:
    fields = entry if isinstance(entry, dict) else {}
    label = fields.get("name") or fields.get("provider") or fields.get("currency")
    return f"{section} entry {number}" + (f" ({label!r})" if label else "")
