import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from genai_prices.data_snapshot import get_snapshot
from genai_prices.units import _get_registry

from hushtrace.pricing.names import _clauses, find
from hushtrace.pricing.prices import Prices
from hushtrace.pricing.rates import Tokens, price
from hushtrace.processors.bills import bills
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.columns import EVENT_TYPES, MONEY_STEP

EARLIER, NOW = datetime(2025, 5, 1, tzinfo=UTC), datetime(2026, 12, 1, tzinfo=UTC)
OWN_COLUMNS = {*Tokens._fields, "output_reasoning_tokens", "requests"}


def micros(time):
    return int(time.timestamp()) * 10**6


def cost(model, provider="", tier="", at=NOW, tokens=(1000, 100)):
    return price(model, provider, micros(at), Tokens(*tokens), {}, tier)


def random_call(rng, provider, model, name, variant):
    """A call with the units that its model has prices for, and what genai-prices charges for it."""
    at = NOW + timedelta(days=rng.randint(-700, 400), seconds=rng.randrange(86400))
    if variant and variant.constraint and not variant.constraint.active(at):
        at = NOW + timedelta(days=400)
    context = variant and variant.when
    fresh, answer, read, written, reasoned = (rng.randint(500, rng.choice([900, 200_000])) for _ in range(5))
    tokens = Tokens(fresh + read + written, answer + reasoned, read, written, reasoned)
    priced = [key for key, value in vars(model.get_prices(at, context)).items() if value is not None]
    names = sorted({_get_registry().unit_for_price_key(key).usage_key for key in priced} - OWN_COLUMNS)
    units = dict.fromkeys(names, rng.randint(1, 40)) if rng.random() < 0.5 else {}
    try:
        found = model.calc_price(
            tokens.usage(units), provider, genai_request_timestamp=at, price_context=context
        )
        expected = found.total_price.quantize(MONEY_STEP)
    except ValueError:
        expected = None
    about = {"model": name, "provider": provider.id, "start": micros(at), "is_tool": False}
    tier = next(iter(context.values())) if context else ""
    return about | tokens._asdict() | {"units": list(units.items()), "service_tier": tier}, expected


def test_the_batch_path_equals_genai_prices_for_every_model_tier_and_unit():
    rng, cases, unreached = random.Random(5), [], []
    for provider in get_snapshot().providers:
        for model in provider.models:
            literals = [value for clause in _clauses(model.match) for value in vars(clause).values()]
            names = [n for n in (model.id, *literals) if provider.find_model(n) is model]
            if not (name := next((n for n in names if find(n, provider.id) == (provider, model)), None)):
                unreached += names[:1]
                continue
            for variant in (None, None, None, *(model.price_variants or ())):
                cases.append(random_call(rng, provider, model, name, variant))
    calls = [call for call, _ in cases]
    table = pa.table({key: pa.array([call[key] for call in calls], EVENT_TYPES.get(key)) for key in calls[0]})

    amounts = [bill.quote.amount for bill in bills(table, Prices(Settings()))]

    assert unreached == []
    assert [(case, amount) for case, amount in zip(cases, amounts, strict=True) if amount != case[1]] == []
    assert sum(bool(call["units"] and expected) for call, expected in cases) > 200
    assert sum(bool(call["service_tier"] and expected) for call, expected in cases) > 200


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o-mini-acme-distill", "openai"),
        ("claude-sonnet-4-99", "anthropic"),
        ("claude-sonnet-4-55", "anthropic"),
        ("claude-haiku-4-5-turbo", ""),
        ("my-gemini-2.5-pro-clone", "google"),
        ("gemini-2.5-pro-ultra", ""),
        ("o4-mini-tuned", "azure"),
        ("us.amazon.nova-pro-max-v1:0", "aws.bedrock"),
        ("deepseek-r1-distill-acme", "deepseek"),
        ("claude-sonnet-4-5", "openai"),
        ("gpt-4o", "acme-openai-proxy"),
        ("deepseek-r1", "ollama"),
    ],
)
def test_a_near_match_or_an_unknown_seller_is_unpriced(model, provider):
    assert cost(model, provider) is None


@pytest.mark.parametrize(
    ("model", "provider", "seller"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock", "aws"),
        ("ca.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock", "aws"),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic", "aws"),
        ("eu.amazon.nova-pro-v1:0", "", "aws"),
        ("us.meta.llama3-3-70b-instruct-v1:0", "amazon-bedrock", "aws"),
        ("arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-lite-v1:0", "aws", "aws"),
        ("claude-sonnet-4-5@20250929", "gcp.vertex_ai", "google"),
        ("models/gemini-2.0-flash-001", "google_genai", "google"),
        ("gpt-4o-2024-08-06", "azure.ai.openai", "azure"),
        ("gpt-4o", "openai.chat", "openai"),
        ("ft:gpt-4o-mini-2024-07-18:acme::a1b2", "openai", "openai"),
        ("openai/gpt-4o", "litellm", "openai"),
        ("grok-3", "x_ai", "x-ai"),
    ],
)
def test_regions_dates_and_aliases_find_their_price(model, provider, seller):
    assert find(model, provider)[0].id == seller
    assert cost(model, provider) > 0


def test_a_tier_has_its_own_price_or_none():
    standard = cost("claude-sonnet-4-5")
    assert cost("claude-sonnet-4-5", tier="standard") == standard
    assert cost("claude-sonnet-4-5", tier="batch") == standard / 2
    assert cost("claude-sonnet-4-5", tier="bargain") is None


@pytest.mark.parametrize(
    ("model", "provider", "tier", "tokens", "dollars"),
    [
        ("gpt-4o", "openai", "batch", (10**6, 10**6), "6.25"),
        ("o3", "openai", "flex", (10**6, 10**6), "25"),
        ("text-embedding-3-large", "openai", "batch", (10**6, 0), "0.065"),
        ("gemini-2.5-pro", "google", "batch", (10**6, 10**6), "8.75"),
        ("claude-3-7-sonnet-latest", "anthropic", "batch", (3 * 10**6, 0, 10**6, 10**6), "3.525"),
        ("gpt-4o", "openai", "batch", (2000, 10, 1024), None),
        ("gpt-4o", "openai", "priority", (10, 10), None),
        ("gpt-4o", "azure", "batch", (10, 10), None),
        ("ft:gpt-4o-2024-08-06:acme::a1", "openai", "batch", (10, 10), None),
        ("claude-sonnet-4-5", "anthropic", "flex", (10, 10), None),
    ],
)
def test_before_the_table_lists_a_tier_only_a_certain_half_price_applies(
    model, provider, tier, tokens, dollars
):
    assert cost(model, provider, tier, EARLIER, tokens) == (dollars and Decimal(dollars))


def test_a_batch_pays_in_full_for_searches():
    searched = price("claude-sonnet-4-5", "", micros(EARLIER), Tokens(1000), {"web_searches": 1}, "batch")
    assert searched == Decimal("0.0115")


def test_cached_input_long_context_and_old_calls_take_their_own_rates():
    assert cost("gpt-4o", tokens=(17_903, 0, 17_817)) * 10**6 == 86 * Decimal("2.5") + 17_817 * Decimal(
        "1.25"
    )
    assert cost("gemini-2.5-pro", at=EARLIER, tokens=(0, 510, 0, 0, 500)) == Decimal("0.0051")
    assert cost("gemini-2.5-pro", at=EARLIER, tokens=(200_000, 0)) == Decimal("0.25")
    assert cost("gemini-2.5-pro", at=EARLIER, tokens=(200_001, 0)) == Decimal("0.5000025")
    assert cost("o3", at=EARLIER) == 5 * cost("o3")


def test_every_real_model_name_keeps_its_entry(shared_data):
    rows = map(json.loads, (shared_data / "usage/usage.jsonl").read_text().splitlines())
    names = {(row["model"], row["provider"]) for row in rows if row["expected_price_usd"]}

    assert len(names) > 80
    for model, provider in names:
        try:
            expected = get_snapshot().find_provider_model(model, None, provider, None)
        except LookupError:
            continue
        assert find(model, provider) == expected, model
