"""What a provider's response says about its call: the model, the id, why it stopped and its usage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_FACTS = {
    "model": ("model", "modelVersion", "model_version"),
    "response_id": ("id", "responseId", "response_id", "ResponseMetadata.RequestId"),
    "stop_reason": (
        "choices.0.finish_reason",
        "stop_reason",
        "stopReason",
        "candidates.0.finishReason",
        "candidates.0.finish_reason",
        "incomplete_details.reason",
        "status",
    ),
}
_CHARGES = {"service_tier": ("service_tier", "usage.service_tier"), "reported_cost_usd": ("usage.cost",)}


@dataclass(frozen=True)
class Shape:
    """Where one API keeps its counts. Each count is the sum of the paths given for it, below `root`."""

    root: str
    marks: str
    """The API is recognised by any of these paths."""
    counts: dict[str, str]


def _gemini(root: str, prompt: str, tools: str, answer: str, thoughts: str, cached: str) -> Shape:
    counts = {
        "input_tokens": f"{prompt} {tools}",
        "output_tokens": f"{answer} {thoughts}",
        "cache_read_tokens": cached,
        "reasoning_tokens": thoughts,
    }
    return Shape(root, prompt, counts)


_OPENAI_CHAT = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "cache_read_tokens": "prompt_tokens_details.cached_tokens",
    "cache_write_tokens": "prompt_tokens_details.cache_write_tokens",
    "reasoning_tokens": "completion_tokens_details.reasoning_tokens",
}
_OPENAI_RESPONSES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "input_tokens_details.cached_tokens",
    "cache_write_tokens": "input_tokens_details.cache_write_tokens",
    "reasoning_tokens": "output_tokens_details.reasoning_tokens",
}
_ANTHROPIC = {
    "input_tokens": "input_tokens cache_read_input_tokens cache_creation_input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
    "reasoning_tokens": "output_tokens_details.thinking_tokens",
}
_BEDROCK = {
    "input_tokens": "inputTokens cacheReadInputTokens cacheWriteInputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheWriteInputTokens",
}
SHAPES = (
    Shape("usage", "prompt_tokens", _OPENAI_CHAT),
    Shape("usage", "input_tokens_details output_tokens_details.reasoning_tokens", _OPENAI_RESPONSES),
    Shape("usage", "input_tokens", _ANTHROPIC),
    Shape("usage", "inputTokens", _BEDROCK),
    _gemini(
        "usageMetadata",
        "promptTokenCount",
        "toolUsePromptTokenCount",
        "candidatesTokenCount",
        "thoughtsTokenCount",
        "cachedContentTokenCount",
    ),
    _gemini(
        "usage_metadata",
        "prompt_token_count",
        "tool_use_prompt_token_count",
        "candidates_token_count",
        "thoughts_token_count",
        "cached_content_token_count",
    ),
)
"""Tried in order: the first that is recognised wins."""


def read_response(response: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The event fields and the usage that a response gives, be it an object or a dictionary.

    Input includes cache reads and writes; output includes reasoning. What the response does not say
    is left out. The values are the provider's own, and still need checking.
    """
    return _first(response, _FACTS), _counts(response) | _first(response, _CHARGES)


def _counts(response: Any) -> dict[str, Any]:
    for shape in SHAPES:
        usage = _find(response, shape.root)
        if _found(usage, shape.marks.split()):
            parts = {name: _found(usage, paths.split()) for name, paths in shape.counts.items()}
            return {name: sum(found) for name, found in parts.items() if found}
    return {}


def _first(response: Any, table: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    return {name: found[0] for name, paths in table.items() if (found := _found(response, paths))}


def _found(value: Any, paths: list[str] | tuple[str, ...]) -> list[Any]:
    return [found for path in paths if (found := _find(value, path)) is not None]


def _find(value: Any, path: str) -> Any:
    for part in path.split("."):
        if value is None:
            break
        if isinstance(value, dict | Mapping):
            value = value.get(part)
        elif part == "0":
            value = value[0] if isinstance(value, list | tuple) and value else None
        else:
            value = getattr(value, part, None)
    return value
