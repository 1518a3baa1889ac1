"""What a reconciliation finds."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from hushtrace.jobs.reconciliation.bills import Kind, Money

Evidence = Literal["shown", "likely", "possible"]


class Cause(BaseModel):
    cause: str
    amount: Money | None = Field(
        default=None, description="Its part of the difference, where that can be known"
    )
    evidence: Evidence = "possible"
    calls: int | None = None


class Comparison(BaseModel):
    """A provider's day of one model or kind of charge. The causes' amounts add up to `difference`."""

    day: date
    provider: str
    kind: Kind = "model"
    model: str = Field(default="", description="Empty where the bill does not tell models apart")
    currency: str = "USD"
    billed: Money | None = Field(default=None, description="Unknown without a cost report")
    recorded: Money = Field(default=Decimal(0), description="Always US dollars")
    difference: Money | None = Field(default=None, description="Billed less recorded, if both are dollars")
    billed_tokens: int | None = None
    recorded_tokens: int = 0
    causes: list[Cause] = []
    within_tolerance: bool = True


class Totals(BaseModel):
    """In US dollars, over the rows that have a difference."""

    billed: Money
    recorded: Money
    difference: Money
    causes: dict[str, Money]
    other_currencies: dict[str, Money] = Field(description="Billed, and part of no other total")


class Reconciliation(BaseModel):
    within_tolerance: bool
    tolerance: str
    totals: Totals
    rows: list[Comparison]
