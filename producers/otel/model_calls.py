"""What a model span says about its call, in the contract's terms. Texts still need redacting."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from hushtrace.pricing.responses import read_response
from hushtrace.producers.otel.facts import Facts, number
from hushtrace.producers.otel.span import Span
from hushtrace.producers.otel.vocabularies import ESTIMATING_SCOPES, NOT_PROVIDERS, OWN_IDS, PROVIDERS
from hushtrace.schemas.fields import MAX_CODE, MAX_COUNT

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_RESPONSE_MARKS = frozenset(("choices", "usage", "usage_metadata", "usageMetadata"))
_REFUSED = re.compile("filter|safety|block|refus|prohibited", re.IGNORECASE)
_MAX_TEMPERATURE = 100


def model_call(span: Span, facts: Facts, embedding: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The event's fields, and its usage. What the span does not report is left out."""
    said, counted = _response(facts)
    model = facts.text("model") or said.get("model") or facts.text("requested_model") or ""
    provider = next(filter(None, (_provider(text[:MAX_CODE]) for text in facts.texts("provider"))), None)
    route, slash, rest = model.partition("/")
    if slash and (route == "models" or (route in PROVIDERS and provider in (None, route))):
        model, provider = rest, provider or _provider(route)
    ids = (*facts.texts("response_id"), said.get("response_id"))
    stop_reason = facts.text("stop_reason") or said.get("stop_reason")
    fields: dict[str, Any] = {
        "model": model or None,
        "provider": provider,
        "response_id": next((id for id in ids if id and not id.startswith(OWN_IDS)), None),
        "stop_reason": stop_reason,
    }
    if (temperature := facts.number("temperature")) is not None and temperature <= _MAX_TEMPERATURE:
        fields["temperature"] = temperature

    usage: dict[str, Any] = _tokens(facts, counted, embedding, thinks_apart="gemini" in model)
    may_be_silent = embedding or span.error or bool(stop_reason and _REFUSED.search(stop_reason))
    if _is_made_up(usage, span, may_be_silent):
        return fields, {}
    if lasting := facts.number("cache_write_1h_tokens"):
        usage["units"] = {"cache_write_1h_tokens": int(lasting)}
    if cost := facts.number("cost"):
        usage["estimated_cost_usd"] = Decimal(str(min(cost, 10**9)))
    return fields, usage


@lru_cache(256)
def _provider(text: str) -> str | None:
    """None for a framework's name, so that the model's name decides the price."""
    words = set(re.split("[^a-z]+", text.lower().replace("x_ai", "xai").replace("x-ai", "xai")))
    named = (name for name, marks in PROVIDERS.items() if words.intersection(marks.split()))
    return None if text in NOT_PROVIDERS else next(named, None)


def _response(facts: Facts) -> tuple[dict[str, str], dict[str, int]]:
    """Read the provider's whole response, if that is the span's output. A model's own JSON is not one."""
    for body in facts.values("response"):
        if isinstance(body, dict) and (
            body.get("object") == "response" or not _RESPONSE_MARKS.isdisjoint(body)
        ):
            said, counts = _read(body)
            if counts or "model" in said:
                return said, counts
    return {}, {}


def _read(response: dict[str, Any]) -> tuple[dict[str, str], dict[str, int]]:
    with suppress(TypeError, ValueError, ArithmeticError):
        said, usage = read_response(response)
        texts = {name: text for name, text in said.items() if isinstance(text, str)}
        return texts, {name: int(n) for name in _COUNTS if (n := number(usage.get(name))) is not None}
    return {}, {}


def _tokens(facts: Facts, counted: dict[str, int], embedding: bool, thinks_apart: bool) -> dict[str, int]:
    """Counts in which input includes the cache, and output the reasoning."""
    counts = {name: int(n) for name in _COUNTS if (n := facts.number(name)) is not None}
    if not (counts.get("input_tokens") or counts.get("output_tokens")):
        counts |= counted
    for usage in facts.values("usage"):
        if isinstance(usage, dict):
            counts |= _buckets(usage) or _read({"usage": usage, "usage_metadata": usage})[1]
    total = int(facts.number("total_tokens") or 0)
    if embedding:
        return {"input_tokens": counts.get("input_tokens") or total, "output_tokens": 0}

    given, made = counts.get("input_tokens"), counts.get("output_tokens")
    cached = counts.get("cache_read_tokens", 0) + counts.get("cache_write_tokens", 0)
    reasoned = counts.get("reasoning_tokens", 0)
    spare = total - (given or 0) - (made or 0)
    apart = spare in (cached, cached + reasoned) or facts.number("uncached_tokens") == given
    if given is not None and cached and (apart or cached > given):
        counts["input_tokens"], spare = min(given + cached, MAX_COUNT), spare - cached
    if made is not None:
        if thinks_apart and given and spare > 0 and not reasoned:
            counts["reasoning_tokens"] = reasoned = spare
        if reasoned > made or spare == reasoned:
            counts["output_tokens"] = min(made + reasoned, MAX_COUNT)
    return counts


def _buckets(usage: dict[str, Any]) -> dict[str, int]:
    """Langfuse's shape: `input` and `output` leave out other counts with that word in their name."""
    counts = {str(name): int(n) for name, value in usage.items() if (n := number(value)) is not None}
    sides = [side for side in ("input", "output") if side in counts]
    if counts.get("total") != sum(counts[side] for side in sides):
        counts = {side: sum(n for name, n in counts.items() if side in name) for side in sides}
    return {f"{side}_tokens": min(counts[side], MAX_COUNT) for side in sides}


def _is_made_up(usage: dict[str, int], span: Span, may_be_silent: bool) -> bool:
    """Zeros stand for unknown usage, and an answer of no tokens shows that the input was only estimated."""
    made = usage.get("output_tokens")
    if not (made or usage.get("input_tokens")) or (made == 0 and not may_be_silent):
        return True
    streamed = span.attributes.get("gen_ai.request.stream") is True
    return streamed and span.scope in ESTIMATING_SCOPES and "cache_read_tokens" not in usage
