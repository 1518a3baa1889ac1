"""Each provider's usage block in common terms. Input includes the cache; output includes reasoning."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

Usage = dict[str, Any]
_MEDIA = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_TICKS_PER_DOLLAR = 10**10


def find(value: Any, paths: str) -> Any:
    """What is at the first of these dotted paths that exists, in objects or dictionaries."""
    for path in _parsed(paths):
        found = value
        for part in path:
            if isinstance(found, dict | Mapping):
                found = found.get(part)
            elif part == "0":
                found = found[0] if isinstance(found, Sequence) and found else None
            else:
                found = getattr(found, part, None)
            if found is None:
                break
        else:
            return found
    return None


@cache
def _parsed(paths: str) -> tuple[list[str], ...]:
    """Google's Python client spells camel-case names in snake case."""
    snake = re.sub(r"(?<=[a-z])[A-Z]", lambda letter: f"_{letter[0].lower()}", paths)
    return tuple(path.split(".") for path in dict.fromkeys(f"{paths} {snake}".split()))


class Block:
    """A usage block over the one that opened its stream. Counts only grow, so a later zero hides nothing."""

    def __init__(self, latest: Any, opening: Any = None) -> None:
        self._latest, self._opening = latest, opening

    def get(self, paths: str) -> Any:
        found = find(self._latest, paths)
        return found if found or self._opening is None else find(self._opening, paths) or found

    def total(self, paths: str) -> Any:
        return sum(self.get(path) or 0 for path in paths.split())


def _chat(block: Block) -> Usage:
    given, made = block.get("prompt_tokens"), block.get("completion_tokens")
    read = block.get(
        "prompt_tokens_details.cached_tokens prompt_cache_hit_tokens cached_tokens "
        "cached_prompt_text_tokens cache_read_input_tokens"
    )
    written = block.get("prompt_tokens_details.cache_write_tokens cache_creation_input_tokens")
    reasoned = block.get("completion_tokens_details.reasoning_tokens reasoning_tokens")
    if total := block.get("total_tokens"):
        made = made or 0
        # xAI and Gemini leave reasoning out of the completion, and only the total shows it.
        rest = total - given - made
        if rest > 0 and (rest == reasoned or not (reasoned or rest == (read or 0) + (written or 0))):
            made, reasoned = made + rest, rest if made else reasoned
    units = {
        "input_audio_tokens": block.get("prompt_tokens_details.audio_tokens"),
        "input_image_tokens": block.get("prompt_tokens_details.image_tokens"),
        "output_audio_tokens": block.get("completion_tokens_details.audio_tokens"),
        "output_image_tokens": block.get("completion_tokens_details.image_tokens"),
        "web_searches": block.get("num_search_queries server_tool_use.web_search_requests"),
    }
    return _usage(given, made, read, written, reasoned, units)


def _responses(block: Block) -> Usage:
    """OpenAI's Responses, Images and Realtime APIs."""

    def detail(side: str, name: str) -> Any:
        return block.get(f"{side}_tokens_details.{name} {side}_token_details.{name}")

    units = {}
    for medium in ("audio", "image"):
        units[f"input_{medium}_tokens"] = detail("input", f"{medium}_tokens")
        units[f"output_{medium}_tokens"] = detail("output", f"{medium}_tokens")
        units[f"cache_{medium}_read_tokens"] = detail("input", f"cached_tokens_details.{medium}_tokens")
    cached = detail("input", "cached_tokens"), detail("input", "cache_write_tokens")
    given, made = block.get("input_tokens"), block.get("output_tokens")
    return _usage(given, made, *cached, detail("output", "reasoning_tokens"), units)


def _anthropic(block: Block) -> Usage:
    """Compaction and advisors are billed, but appear only among the iterations."""
    extra = [Block(each) for each in block.get("iterations") or () if find(each, "type") != "message"]
    advisors = [each for each in extra if each.get("type") == "advisor_message"]
    whole = [block, *advisors, *(each for each in extra if each.get("type") == "compaction")]

    def total(paths: str, blocks: list[Block] = whole) -> Any:
        return sum(each.total(paths) for each in blocks)

    given = "input_tokens cache_read_input_tokens cache_creation_input_tokens"
    units = {
        "cache_write_1h_tokens": total("cache_creation.ephemeral_1h_input_tokens"),
        "web_searches": block.get("server_tool_use.web_search_requests"),
        # No price list has these, so the call is unpriced rather than priced at the wrong model's rates.
        "advisor_input_tokens": total(given, advisors),
        "advisor_output_tokens": total("output_tokens", advisors),
    }
    made = None if block.get("output_tokens") is None else total("output_tokens")
    cached = total("cache_read_input_tokens") or None, total("cache_creation_input_tokens") or None
    reasoned = block.get("output_tokens_details.thinking_tokens output_tokens_details.reasoning_tokens")
    return _usage(total(given), made, *cached, reasoned, units)


def _gemini(block: Block) -> Usage:
    """Gemini omits every count that is zero."""
    units: Counter[str] = Counter()
    for details, name in (
        ("promptTokensDetails", "input_{}_tokens"),
        ("toolUsePromptTokensDetails", "input_{}_tokens"),
        ("cacheTokensDetails", "cache_{}_read_tokens"),
        ("candidatesTokensDetails", "output_{}_tokens"),
    ):
        for entry in block.get(details) or ():
            if medium := _MEDIA.get(find(entry, "modality.name modality")):
                units[name.format(medium)] += find(entry, "tokenCount") or 0
    given = block.total("promptTokenCount toolUsePromptTokenCount")
    made = block.total("candidatesTokenCount responseTokenCount thoughtsTokenCount")
    read, reasoned = block.get("cachedContentTokenCount"), block.get("thoughtsTokenCount")
    return _usage(given, made, read, None, reasoned, units)


def _bedrock(block: Block) -> Usage:
    """Converse's usage, and InvokeModel's stream metrics and headers."""
    given = block.get("inputTokens inputTokenCount x-amzn-bedrock-input-token-count")
    made = block.get("outputTokens outputTokenCount x-amzn-bedrock-output-token-count")
    read, written = (
        int(block.get(paths) or 0)
        for paths in (
            "cacheReadInputTokens cacheReadInputTokenCount x-amzn-bedrock-cache-read-input-token-count",
            "cacheWriteInputTokens cacheWriteInputTokenCount x-amzn-bedrock-cache-write-input-token-count",
        )
    )
    hour = sum(
        find(each, "inputTokens") for each in block.get("cacheDetails") or () if find(each, "ttl") == "1h"
    )
    units = {"cache_write_1h_tokens": hour}
    return _usage(int(given) + read + written, int(made or 0), read or None, written or None, None, units)


def _cohere(block: Block) -> Usage:
    counts = block.total("billed_units.input_tokens"), block.total("billed_units.output_tokens")
    return _usage(*counts, None, None, None, {})


def _usage(given: Any, made: Any, read: Any, written: Any, reasoned: Any, units: Mapping[str, Any]) -> Usage:
    return {
        "input_tokens": given,
        "output_tokens": made,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": reasoned,
        "units": {name: count for name, count in units.items() if count},
    }


_READERS: tuple[tuple[str, Callable[[Block], Usage]], ...] = (
    ("prompt_tokens", _chat),
    ("input_tokens_details input_token_details", _responses),
    ("input_tokens", _anthropic),
    ("promptTokenCount", _gemini),
    ("inputTokens inputTokenCount x-amzn-bedrock-input-token-count", _bedrock),
    ("billed_units", _cohere),
)
"""The first whose marks are in the block reads it."""


def read_block(block: Block) -> Usage:
    """The block's counts, None where it does not say; empty if it is in no known shape."""
    for marks, read in _READERS:
        if block.get(marks) is not None:
            return read(block) | {"reported_cost_usd": _cost(block)}
    return {}


def _cost(block: Block) -> Decimal | None:
    """What xAI, Perplexity or OpenRouter says that it charged."""
    if (ticks := block.get("cost_in_usd_ticks")) is not None:
        return Decimal(ticks) / _TICKS_PER_DOLLAR
    parts = [block.get("cost.total_cost cost")]
    if block.get("is_byok"):
        # With the user's own key, `cost` is only OpenRouter's fee, and the provider bills the rest.
        parts.append(block.get("cost_details.upstream_inference_cost"))
    if all(isinstance(part, int | float | str | Decimal) for part in parts):
        return sum((Decimal(str(part)) for part in parts), Decimal(0))
    return None
