"""What customers are billed. A rate card is applied when costs are read, and never touches the ledger."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushtrace.schemas.settings import ConfigurationError

MAX_BYTES = 1024 * 1024
_Price = Annotated[Decimal, Field(ge=0, le=10**9)]
_Name = Annotated[str, Field(min_length=1)]
_ZERO = Decimal(0)


class Rate(BaseModel):
    """One `[[rate]]` of the file. Its prices add up."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tenant: _Name | None = None
    model: _Name | None = None
    tool: _Name | None = None
    since: date = Field(date.min, alias="from")
    until: date = date.max
    markup_percent: Decimal | None = Field(None, ge=-100, le=10**6)
    input_mtok: _Price | None = None
    output_mtok: _Price | None = None
    cache_read_mtok: _Price | None = None
    cache_write_mtok: _Price | None = None
    per_call: _Price | None = None
    per_run: _Price | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        cache = self.cache_read_mtok is not None or self.cache_write_mtok is not None
        tokens = self.input_mtok is not None
        faults = {
            "names both a model and a tool": self.model and self.tool,
            "has per_run, which cannot depend on a model or tool": self.per_run and (self.model or self.tool),
            "ends before it begins": self.until <= self.since,
            "needs both input_mtok and output_mtok": tokens != (self.output_mtok is not None)
            or cache > tokens,
            "has no price": not tokens and {self.markup_percent, self.per_call, self.per_run} == {None},
        }
        if found := [fault for fault, applies in faults.items() if applies]:
            raise ValueError(found[0])
        return self

    def covers(self, kind: str, name: str, day: date) -> bool:
        if not self.since <= day < self.until:
            return False
        if self.model:
            return kind == "model" and fnmatchcase(name, self.model)
        return not self.tool or (kind in ("tool", "tool_call") and fnmatchcase(name, self.tool))

    def precedence(self) -> tuple[bool, int, bool, date]:
        pattern = self.model or self.tool or ""
        return (
            bool(self.tenant),
            len(pattern.replace("*", "")),
            bool(pattern) and "*" not in pattern,
            self.since,
        )

    def bill(self, used: Mapping[str, Any]) -> tuple[Decimal, bool]:
        """The amount for some usage of one kind, and whether all that it depends on is known."""
        kind = used["kind"]
        if kind == "run":
            return (self.per_run or _ZERO) * used["calls"], True
        # Tool calls are counted apart from the ledger, which has only those that cost something.
        counted = kind == ("tool_call" if self.tool else "model")
        amount = (self.per_call or _ZERO) * used["calls"] * counted
        known = kind != "dropped" or not self.per_call
        if self.markup_percent is not None:
            amount += used["cost_usd"] * (1 + self.markup_percent / 100)
            known &= not used["without_cost"]
        if self.input_mtok is not None and self.output_mtok is not None:
            millionths = self.input_mtok * used["input_tokens"] + self.output_mtok * used["output_tokens"]
            for price, name in ((self.cache_read_mtok, "read"), (self.cache_write_mtok, "write")):
                if price is not None:
                    millionths += (price - self.input_mtok) * used[f"cache_{name}_tokens"]
            amount += millionths / 10**6
            known &= not used["without_usage"]
        return amount, known


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rate: list[Rate]


class RateCard:
    def __init__(self, rates: Iterable[Rate], pseudonym: Callable[[str], str]) -> None:
        self._rates: dict[str | None, list[Rate]] = {None: []}
        for rate in sorted(rates, key=Rate.precedence, reverse=True):
            self._rates.setdefault(rate.tenant and pseudonym(rate.tenant), []).append(rate)

    @classmethod
    def load(cls, path: Path | None, pseudonym: Callable[[str], str]) -> Self:
        """The card in this file, or an empty one. `pseudonym` turns a tenant's name into its hash."""
        try:
            return cls(_read(path) if path else (), pseudonym)
        except ValidationError as error:
            cause = "; ".join(
                " ".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
                + f": {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()[:5]
            )
        except UnicodeDecodeError:
            cause = "save it as UTF-8"
        except (OSError, ValueError) as error:
            cause = str(error)
        raise ConfigurationError(f"HUSHTRACE_RATE_CARD ({path}): {cause}")

    def terms(self, tenant_hash: str | None) -> list[Rate]:
        """The rates that may apply to one tenant, the strongest first; for None, every rate."""
        if tenant_hash is None:
            return [rate for rates in self._rates.values() for rate in rates]
        return self._rates.get(tenant_hash, []) + self._rates[None]

    def find(self, tenant_hash: str, kind: str, name: str, day: date) -> Rate | None:
        return next((rate for rate in self.terms(tenant_hash) if rate.covers(kind, name, day)), None)


def _read(path: Path) -> list[Rate]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError("the file is larger than 1 MiB")
    rates = _File.model_validate(tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)).rate
    seen: dict[object, int] = {}
    for number, rate in enumerate(rates, 1):
        if (first := seen.setdefault((rate.tenant, rate.model, rate.tool, rate.since), number)) != number:
            raise ValueError(f"rates {first} and {number} cover the same calls from the same day")
    return rates
