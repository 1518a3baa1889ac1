"""The price of a call: by the user's price file where that speaks, else by the price table."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from hushtrace.pricing import price_file, rates
from hushtrace.pricing.names import find
from hushtrace.pricing.price_file import Entry, Model
from hushtrace.pricing.rates import Tokens
from hushtrace.schemas.settings import Settings

_DAY = 86_400 * 10**6
_E = TypeVar("_E", bound=Entry)


class Quote(NamedTuple):
    amount: Decimal | None = None
    """US dollars."""
    source: str = "none"
    """Or `table`, `file`, `provider`, `producer`."""
    version: str = ""
    foreign_currency: str = ""
    foreign_amount: Decimal | None = None


class _Calendar(Generic[_E]):
    def __init__(self, entries: Iterable[_E]) -> None:
        self.entries: dict[Hashable, list[_E]] = {}
        for entry in sorted(entries, key=lambda entry: entry.start, reverse=True):
            self.entries.setdefault(entry.subject, []).append(entry)
        self.on = lru_cache(16384)(self._on)

    def _on(self, subject: Hashable, day: int) -> _E | None:
        today = date(1970, 1, 1) + timedelta(day)
        return next((e for e in self.entries.get(subject, ()) if e.start <= today < e.until), None)


class Prices:
    """Reads the price file once; a wrong one raises `ConfigurationError`. Times are Unix microseconds."""

    def __init__(self, settings: Settings) -> None:
        self.file = file = price_file.read(settings.prices) if settings.prices else None
        self._version = f"file {file.version}" if file else ""
        self.versions = ", ".join(filter(None, (self._version, rates.TABLE_VERSION)))
        self._models = _Calendar(file.models if file else [])
        self._tools = _Calendar(file.tools if file else [])
        self._exchange = _Calendar(file.exchange_rates if file else [])
        self._entry = lru_cache(16384)(self._find_entry)
        self.tools = frozenset(tool.name for tool in file.tools) if file else frozenset()

    def price(
        self, model: str, provider: str, at: int, tokens: Tokens, units: Mapping[str, int], tier: str = ""
    ) -> Decimal | None:
        """US dollars, or None if that cannot be known."""
        return self.quote(model, provider, at, tokens, units, tier).amount

    def quote(
        self, model: str, provider: str, at: int, tokens: Tokens, units: Mapping[str, int], tier: str = ""
    ) -> Quote:
        entry = self.file and self._entry(model, provider, tier, at // _DAY)
        if entry and entry.discount_percent is None:
            return self._converted(entry.tariff.cost(tokens, units), entry.currency, at)
        listed = rates.price(model, provider, at, tokens, units, tier)
        if listed is None:
            return Quote(version=rates.TABLE_VERSION)
        if entry and entry.discount_percent is not None:
            amount = listed * (100 - entry.discount_percent) / 100
            return Quote(amount, "file", self.versions)
        return tuple.__new__(Quote, (listed, "table", rates.TABLE_VERSION, "", None))

    def quote_tool(self, tool: str, at: int) -> Quote:
        entry = self._tools.on(tool, at // _DAY)
        return self._converted(entry.per_call, entry.currency, at) if entry else Quote()

    def _find_entry(self, model: str, provider: str, tier: str, day: int) -> Model | None:
        """The most specific entry: by the name as called, then the table's name for it, then the provider."""
        listed = find(model, provider)
        seller = listed[0].id if listed else price_file.seller(provider)
        for name in (price_file.folded(model), *([listed[1].id.lower(), ""] if listed else [])):
            for by in (seller, ""):
                for level in (rates.plain_tier(tier), None):
                    if entry := self._models.on((name, by, level), day):
                        return entry
        return None

    def _converted(self, amount: Decimal | None, currency: str, at: int) -> Quote:
        if amount is None:
            return Quote(version=self._version)
        if currency == "USD":
            return Quote(amount, "file", self._version)
        if rate := self._exchange.on(currency, at // _DAY):
            return Quote(rate.to_usd(amount), "file", self._version, currency, amount)
        return Quote(None, "none", self._version, currency, amount)
