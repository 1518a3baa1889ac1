"""All that is kept of a provider's report. No field holds free text."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

NAME = r"[a-z0-9._:/-]{0,100}"
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "requests")

Report = Literal["cost", "usage"]
Kind = Literal["model", "fee", "cloud", "purchase", "credit", "tax", "adjustment"]
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
Count = Annotated[int, Field(ge=0, lt=10**15)]
Money = Annotated[Decimal, PlainSerializer(lambda amount: f"{amount.normalize() + 0:f}", when_used="json")]
Amount = Annotated[Money, Field(gt=-(10**12), lt=10**12)]


class BadFile(Exception):
    """A report cannot be read without guessing. The message says where, and what settles it."""


class Line(BaseModel):
    """Money in a cost report, counts in a usage report. Input includes cache reads and writes."""

    model_config = ConfigDict(extra="forbid")

    kind: Kind = "model"
    model: Name = Field(default="", description="Empty where the report does not tell models apart")
    currency: str = Field(default="USD", pattern="^[A-Z]{3}$")
    amount: Amount = Decimal(0)
    rounding: Amount = Field(
        default=Decimal(0), ge=0, description="How far the report's rounding can move it"
    )
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    requests: Count = 0


class Bill(BaseModel):
    """All that one report says of one provider's UTC day. With no lines, the day was idle."""

    model_config = ConfigDict(extra="forbid")

    provider: Name
    day: date = Field(ge=date(2000, 1, 1), lt=date(2100, 1, 1))
    report: Report
    lines: list[Line]


def summed(lines: Iterable[Line]) -> list[Line]:
    """One line for each kind, model and currency, in a fixed order."""
    sums: dict[tuple[str, str, str], Line] = {}
    for line in lines:
        if known := sums.get(key := (line.kind, line.model, line.currency)):
            for name in ("amount", "rounding", *COUNTS):
                vars(known)[name] += getattr(line, name)
        else:
            sums[key] = line.model_copy()
    return [sums[key] for key in sorted(sums)]
