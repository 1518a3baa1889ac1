"""Tell a model's reasoning from the rest of a request or response, in each provider's format."""

import re
from typing import Any

import orjson

_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "reasoningContent")
_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_TEXTS = ("text", "thinking", "summary", "content", "reasoningText")
_mentioned = re.compile(rb'"(?:reasoning|thinking|redacted_thinking|thought)')
_thinking = re.compile(r"<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", re.DOTALL)


def without_reasoning(value: Any) -> Any:
    """Takes decoded JSON, which it changes, and gives what is left."""
    return _strip(value, [])


def split_reasoning(canonical: bytes) -> tuple[str, str]:
    """A canonical value as text without its reasoning, and the reasoning. Neither, if it cannot be read."""
    if not _mentioned.search(canonical):
        return canonical.decode(), ""
    found: list[str] = []
    try:
        return orjson.dumps(_strip(orjson.loads(canonical), found)).decode(), "\n".join(dict.fromkeys(found))
    except (ValueError, TypeError, RecursionError):
        return "", ""


def _strip(value: Any, found: list[str]) -> Any:
    if isinstance(value, list):
        return [_strip(item, found) for item in value]
    if not isinstance(value, dict):
        return _thinking.sub("[reasoning]", value) if isinstance(value, str) else value
    if value.get("type") in _BLOCKS or value.get("thought") is True:
        found += _texts(value)
        return "[reasoning]"
    found += _texts([value.pop(key, None) for key in _KEYS])
    return {key: _strip(item, found) for key, item in value.items()}


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [value.get(key) for key in _TEXTS]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if value and isinstance(value, str) else []
