"""What an event says about the cost of its call, and the price that follows."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa

from hushtrace.pricing.rates import TABLE_VERSION, Tokens, price
from hushtrace.sinks.columns import MONEY_STEP, rows


class Bill(NamedTuple):
    name: str
    provider: str
    response_id: str
    detail: int
    """0 without any usage, else more for each token count given. The more detailed span is believed."""
    recorded: bool
    """False also if only half of the usage is known. Tokens and amount are then the least it can be."""
    tokens: Tokens
    amount: Decimal | None
    estimated: bool
    price_table_version: str


def bills(calls: pa.Table) -> Iterator[Bill]:
    """A bill for each row. Zeros for both input and output are a framework's way to say "unknown"."""
    about = rows(calls, "is_tool", "tool", "model", "provider", "response_id", "start")
    money = rows(calls, "units", "reported_cost_usd", "estimated_cost_usd", "price_table_version")
    for call, counts, stated in zip(about, rows(calls, *Tokens._fields), money, strict=True):
        is_tool, tool, model, provider, response_id, start = call
        units, reported, estimate, their_table = stated
        counted = counts[0] or counts[1] or units
        if not (counted or reported is not None or (estimate is not None and (is_tool or estimate))):
            yield Bill(tool or model, provider, response_id, 0, False, Tokens(), None, True, "")
            continue
        tokens = Tokens(counts[0] or 0, counts[1] or 0, counts[2] or 0, counts[3] or 0, counts[4] or 0)
        amount, table = reported, ""
        if amount is None and counted and not is_tool:
            amount, table = price(model, provider, start, tokens, dict(units or ())), TABLE_VERSION
        if amount is None:
            amount, table = estimate, their_table
        amount = amount and amount.quantize(MONEY_STEP)
        detail = 1 + len(counts) - counts.count(None)
        half = any(tokens) and (counts[0] is None or (counts[1] is None and "embed" not in model))
        whole = is_tool or not half
        yield Bill(
            tool or model, provider, response_id, detail, whole, tokens, amount, reported is None, table
        )
