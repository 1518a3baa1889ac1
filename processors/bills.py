"""What an event says about the cost of its call, and the price that follows."""

from collections.abc import Iterator
from decimal import Context, Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.pricing.prices import Prices, Quote
from hushtrace.pricing.rates import Tokens
from hushtrace.pricing.refusals import REFUSAL
from hushtrace.sinks.columns import MONEY, MONEY_STEP, Units, column, rows

_NO_TOKENS, _UNKNOWN, _FREE = Tokens(), Quote(), Quote(Decimal(0), "provider")
_STORED = Context(prec=MONEY.precision)
_LARGEST = Decimal(10**12)
"""More than this for one call is a mistake, and enough of them would overflow a run's total."""
_ABOUT = (
    "is_tool", "tool", "model", "provider", "response_id", "start", "service_tier",
    "units", "reported_cost_usd", "estimated_cost_usd",
)  # fmt: skip
_SELDOM = ("status", "error_code", "price_table_version")
BILL_COLUMNS = (*_ABOUT, *_SELDOM, *Tokens._fields)


class Bill(NamedTuple):
    name: str
    provider: str
    response_id: str
    detail: int
    """0 without any usage, else more for each token count given. The more detailed span is believed."""
    recorded: bool
    """False also if only half of the usage is known. Tokens and amount are then the least it can be."""
    tokens: Tokens
    units: Units
    tier: str
    quote: Quote


def mark_priced_tools(events: pa.Table, prices: Prices) -> pa.Table:
    """The mark is stored with the event, so a later price file cannot change which calls have a charge."""
    if not (prices.tools and events):
        return events
    return events.append_column("priced_tool", pc.is_in(column(events, "tool"), pa.array(prices.tools)))


def bills(calls: pa.Table, prices: Prices) -> Iterator[Bill]:
    """A bill for each row. Zeros for both input and output are a framework's way to say "unknown"."""
    # Few rows need these, so they stay in Arrow.
    statuses, errors, tables = (column(calls, name) for name in _SELDOM)
    for row, (call, counts) in enumerate(
        zip(rows(calls, *_ABOUT), rows(calls, *Tokens._fields), strict=True)
    ):
        is_tool, tool, model, provider, response_id, start, tier, units, reported, estimate = call
        given, made, read, written, reasoned = counts
        counted = given or made or units
        if not (counted or reported is not None or (estimate is not None and (is_tool or estimate))):
            status, quote, known = statuses[row].as_py(), _UNKNOWN, False
            if is_tool and status in ("ok", "error"):
                quote, known = _storable(prices.quote_tool(tool, start)), True
            elif status == "error" and not response_id and REFUSAL.fullmatch(errors[row].as_py()):
                quote, known = _FREE, True
            yield Bill(tool or model, provider, response_id, 0, known, _NO_TOKENS, (), tier, quote)
            continue
        tokens = tuple.__new__(Tokens, (given or 0, made or 0, read or 0, written or 0, reasoned or 0))
        units = tuple(sorted(units)) if units else ()
        if reported is not None:
            quote = Quote(reported, "provider")
        elif is_tool:
            quote = prices.quote_tool(tool, start)
        else:
            quote = prices.quote(model, provider, start, tokens, dict(units), tier) if counted else _UNKNOWN
        if quote.amount is None and estimate is not None:
            quote = Quote(estimate, "producer", tables[row].as_py())
        elif quote.source != "table" and reported is None:
            quote = _storable(quote)
        elif quote.amount and (amount := quote.amount.quantize(MONEY_STEP, None, _STORED)) != quote.amount:
            quote = quote._replace(amount=amount)
        detail = 1 + len(counts) - counts.count(None)
        half = (given is None or (made is None and "embed" not in model)) and any(tokens)
        whole = is_tool or not half
        yield tuple.__new__(
            Bill, (tool or model, provider, response_id, detail, whole, tokens, units, tier, quote)
        )


def _storable(quote: Quote) -> Quote:
    amounts = (quote.amount, quote.foreign_amount)
    if any(amount and amount > _LARGEST for amount in amounts):
        return Quote(version=quote.version)
    usd, foreign = (amount and amount.quantize(MONEY_STEP, None, _STORED) for amount in amounts)
    return quote._replace(amount=usd, foreign_amount=foreign)
