"""Which entry of the price table a provider and a model name mean. A near match means none."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ClauseAnd, ClauseOr, ClauseRegex, MatchLogic, ModelInfo, Provider

_HOSTS = {
    **dict.fromkeys(("azure", "az"), "azure"),
    **dict.fromkeys(("aws", "bedrock", "bedrockconverse"), "aws"),
    **dict.fromkeys(("gcp", "vertex", "vertexai", "gemini"), "google"),
    **dict.fromkeys(("x", "xai"), "x-ai"),
    "mistralai": "mistral",
    "moonshot": "moonshotai",
    "voyage": "voyageai",
}
"""Words that say who sends the bill, whichever maker is named beside them."""
_FILLER = {
    *("ai", "api", "amazon", "chat", "completion", "completions", "converse", "embedding", "embeddings"),
    *("gen", "genai", "generative", "generativeai", "gla", "inference", "messages", "responses"),
}
_PATH = re.compile(r"^(arn:aws[^/]*(-profile|foundation-model)/|((projects/.+/)?publishers/[^/]+/)?models/)")
_REGION = re.compile(r"^(us|us-gov|eu|apac|au|jp|ca|in)\.")
_BEDROCK = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.[a-z]")
_DECORATION = re.compile(
    r"^(?:(?:global|regional|us|us-gov|eu|apac|au|jp|ca|in)\.)?(?:(?:anthropic|amazon)\.)?"
    r"|(?:[-@](?:20\d{6}|20\d\d-\d\d-\d\d|\d\d-\d\d|\d\d-20\d\d|\d{4}|00\d|latest|preview|exp|default"
    r"|v1|v\d(?=[:@]))|:\d+k?){1,6}$"
)
"""What providers add to a model's name without making it another model: region, date, revision."""
_TUNING = re.compile(r"^(ft:[^:]+):.*|(?<=\.ft)-.*")


@lru_cache(4096)
def find(model: str, provider: str) -> tuple[Provider, ModelInfo] | None:
    name = _PATH.sub("", model.lower())
    seller = provider_id(provider)
    if seller in ("", "anthropic") and _BEDROCK.match(name):
        seller = "aws"
    if seller is None:
        return None
    # Bedrock charges the same for every geographic profile; only `global.` differs.
    regions = (_REGION.sub("us.", name), _REGION.sub("", name)) if seller == "aws" else ()
    for spelling in (name, *regions):
        try:
            found = get_snapshot().find_provider_model(spelling, None, seller or None, None)
        except LookupError:
            continue
        if _is_named(found[1], spelling.partition("/")[2] if seller == "litellm" else "", spelling):
            return found
    return None


@lru_cache(4096)
def provider_id(provider: str) -> str | None:
    """The table's id for a provider. None if a word of its name is unknown, as in `openai-proxy`."""
    name = provider.lower().strip()
    if name in ("", "litellm") or name in _ids():
        return name
    words = set(re.findall(r"[a-z0-9]+", name)) - _FILLER
    hosts = {_HOSTS[word] for word in words & _HOSTS.keys()}
    makers = words - _HOSTS.keys()
    if makers <= _ids() and len(sellers := hosts or makers) == 1:
        return sellers.pop()
    found = find_provider_by_id(get_snapshot().providers, name)
    return found.id if found and words <= set(re.findall(r"[a-z0-9]+", found.id)) and words else None


@cache
def _ids() -> frozenset[str]:
    return frozenset(provider.id for provider in get_snapshot().providers)


def _is_named(model: ModelInfo, *names: str) -> bool:
    """The table matches by prefix and substring. Here the whole name must be accounted for."""
    stems = set(map(_stem, filter(None, names)))
    for clause in _clauses(model.match):
        if isinstance(clause, ClauseRegex):
            if clause.regex.endswith("$") and any(map(clause.is_match, names)):
                return True
        elif _stem(*vars(clause).values()) in stems:
            return True
    return _stem(model.id) in stems


def _clauses(match: MatchLogic) -> Iterator[MatchLogic]:
    if isinstance(match, ClauseOr | ClauseAnd):
        for inner in match.or_ if isinstance(match, ClauseOr) else match.and_:
            yield from _clauses(inner)
    else:
        yield match


def _stem(name: str) -> str:
    return _DECORATION.sub("", _TUNING.sub(r"\1", name.lower()).strip("-@:./"))
