"""What one event says about the cost of its call, and the price that follows."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from hushtrace.pricing.rates import TABLE_VERSION, Tokens, price
from hushtrace.schemas.catalog import USAGE_FIELDS
from hushtrace.sinks.columns import MONEY_STEP

_NO_TOKENS = Tokens()


class Bill(NamedTuple):
    time: int
    name: str
    provider: str
    response_id: str
    recorded: bool
    detail: int
    """How many token counts were reported. Of two spans of one call, the more detailed is believed."""
    tokens: Tokens
    amount: Decimal | None
    estimated: bool
    price_table_version: str


def bill(event: Mapping[str, Any], start: int, is_tool: bool) -> Bill | None:
    """Every attempt at a model call has a bill; a tool call has one only if it reports usage.

    A stored event has the members of `usage` at its top level.
    """
    usage = event.get("usage") or event
    if is_tool and USAGE_FIELDS.keys().isdisjoint(usage):
        return None
    get = usage.get
    counts = list(map(get, Tokens._fields))
    reported, estimate, units = get("reported_cost_usd"), get("estimated_cost_usd"), dict(get("units") or ())
    counted = bool(counts[0] or counts[1] or units)
    recorded = counted or reported is not None or (estimate is not None and (is_tool or estimate > 0))
    if is_tool and not recorded:
        return None
    name, provider = event.get("tool" if is_tool else "model") or "", event.get("provider") or ""
    tokens = Tokens._make([count or 0 for count in counts]) if recorded else _NO_TOKENS
    amount, table = reported, ""
    if amount is None and counted and not is_tool:
        amount, table = price(name, provider, start, tokens, units), TABLE_VERSION
    if amount is None and recorded:
        amount, table = estimate, get("price_table_version") or ""
    if amount is not None:
        amount = amount.quantize(MONEY_STEP)
    detail = recorded + len(counts) - counts.count(None) if recorded else 0
    response_id = event.get("response_id") or ""
    return Bill(start, name, provider, response_id, recorded, detail, tokens, amount, reported is None, table)
