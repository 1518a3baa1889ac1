"""One name for a model or a provider, however a bill or an agent spells it."""

import re
from functools import cache, lru_cache

from genai_prices.data_snapshot import get_snapshot

from hushtrace.jobs.reconciliation.bills import NAME, Kind
from hushtrace.pricing.names import provider_id

_ROUTE = re.compile(r"^(.*/)?(([a-z-]+\.)?(anthropic|openai|meta|amazon|mistral|cohere)\.)?")
_SNAPSHOT = re.compile(r"([-@](20\d\d-?\d\d-?\d\d|latest))?(-v\d+:\d+)?$")
_CLAUDE = re.compile(r"claude-(?:([a-z]+)-(\d+(?:-\d)?)|(\d+(?:-\d)?)-([a-z]+))")
_FAMILIES = {
    "anthropic": r"claude",
    "openai": r"(ft:)?(gpt|chatgpt|o\d|text-embedding-(3|ada))",
    "google": "gemini",
}
_COMPANIES = {"amazon": "aws", "microsoft": "azure", "google": "google"}
_CHARGES: dict[Kind, str] = {
    "tax": r"\b(tax(es)?|vat|gst)\b",
    "credit": r"\b(credits?|refunds?|discounts?)\b",
    "adjustment": r"\badjustments?\b",
}


@lru_cache(4096)
def canonical_model(name: str) -> str:
    """Drops only what cannot make it another model: case, route, punctuation and a snapshot's date.

    The price table's entries will not do: one can cover several models, and a private model has none.
    """
    name = "-".join(name.lower().split())
    if tuned := re.match(r"ft[:-]([^:]+)", name):
        return f"ft:{canonical_model(tuned[1])}"
    name = _ROUTE.sub("", name)
    if name not in _priced_apart():
        name = _SNAPSHOT.sub("", name)
    if claude := _CLAUDE.fullmatch(name.replace(".", "-")):
        return f"claude-{claude[1] or claude[4]}-{(claude[2] or claude[3]).removesuffix('-0')}"
    return name


@cache
def _priced_apart() -> set[str]:
    """Snapshots that their maker prices as models of their own."""
    makers = (provider for provider in get_snapshot().providers if provider.id in _FAMILIES)
    return {model.id for maker in makers for model in maker.models if re.search(r"-\d\d-\d\d$", model.id)}


@lru_cache(4096)
def canonical_provider(name: str) -> str:
    """FOCUS names the company, as in `Amazon Web Services`. One that is unknown keeps its own name."""
    words = re.findall("[a-z0-9]+", name.lower())
    if words and words[0] in _COMPANIES:
        return _COMPANIES[words[0]]
    known = provider_id(name)
    return "-".join(words)[:100] if known is None else known


@lru_cache(4096)
def maker(model: str) -> str:
    """Who sells a canonical model first-hand, or nothing if its name does not say."""
    return next((provider for provider, family in _FAMILIES.items() if re.match(family, model)), "")


@lru_cache(4096)
def charge(label: str) -> tuple[Kind, str]:
    """The kind and model that a label stands for. Text that is no model's name is left behind."""
    model = canonical_model(label)
    if re.fullmatch(NAME, model) and maker(model) and len(label.split()) <= 4:
        return "model", model
    for kind, words in _CHARGES.items():
        if re.search(words, label, re.IGNORECASE):
            return kind, ""
    is_name = len(label.split()) <= 1 or (len(label.split()) <= 4 and re.search(r"\d", label))
    return ("model", model) if is_name and re.fullmatch(NAME, model) else ("fee", "")


def line_item(text: str) -> tuple[Kind, str]:
    """OpenAI writes `[product | ]model, what was used`, or the name of a fee."""
    label, comma, _ = text.rpartition("|")[2].partition(",")
    kind, model = charge(re.sub(r"(?i)\s+(audio|text|image|batch)$", "", label.strip()))
    return ("fee", "") if model and not comma and not maker(model) and "-" not in model else (kind, model)
