"""What a provider's response says about its call: the model, the id, why it stopped and its usage."""

from typing import Any

import orjson

from hushtrace.pricing.usage_blocks import Block, Usage, find, read_block

_FACTS = {
    "model": "model modelVersion",
    "response_id": "id responseId ResponseMetadata.RequestId",
    "stop_reason": "choices.0.finish_reason stopReason delta.stop_reason messageStop.stopReason "
    "candidates.0.finishReason.name candidates.0.finishReason promptFeedback.blockReason finish_reason "
    "incomplete_details.reason status",
}
_BLOCKS = (
    "usage usageMetadata metadata.usage x_groq.usage choices.0.usage delta.usage "
    "amazon-bedrock-invocationMetrics ResponseMetadata.HTTPHeaders"
)
_TIER = "serviceTier.type metadata.serviceTier.type serviceTier"
_UNFINISHED = ("in_progress", "queued")
_SEARCHES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_SETTLED_AT_START = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


class Reply:
    """One answer, read whole or a chunk at a time, as objects or dictionaries.

    Until a stream's final usage arrives, `usage` has no output count, which marks it as incomplete.
    The values are the provider's own, and still need checking.
    """

    __slots__ = ("_opening", "_searches", "_tier", "facts", "usage")

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}
        self.usage: Usage = {}
        self._opening: Any = None
        self._tier: Any = None
        self._searches: dict[str, int] = {}

    def read(self, response: Any) -> None:
        """Take a response, a chunk or a list of chunks. `facts` and `usage` are replaced when they change."""
        for item in response if isinstance(response, list | tuple) else (response,):
            if isinstance(payload := find(item, "chunk.bytes"), bytes):
                item = orjson.loads(payload)
            kind = find(item, "type")
            inner = find(item, "response message") if isinstance(kind, str) and kind != "message" else None
            self._take(item if inner is None else inner, opens=kind == "message_start")

    def _take(self, body: Any, opens: bool) -> None:
        facts = {name: found for name, paths in _FACTS.items() if (found := find(body, paths))}
        if facts.get("stop_reason") in _UNFINISHED:
            opens = bool(facts.pop("stop_reason"))
        if not facts.items() <= self.facts.items():
            self.facts = self.facts | facts
        self._tier = find(body, _TIER) or self._tier
        if (block := find(body, _BLOCKS)) is None:
            return
        # Gemini and some OpenAI-compatible servers send running counts with every chunk.
        running = "stop_reason" not in self.facts and find(body, "choices.0.delta candidates.0") is not None
        merged = Block(block, self._opening)
        if opens:
            self._opening = block
        if not (usage := read_block(merged)):
            return
        self._searches = self._count_searches(body) or self._searches
        units = self._searches | usage["units"]
        if opens or running:
            usage = {name: usage[name] for name in _SETTLED_AT_START}
            units = {name: count for name, count in units.items() if not name.startswith("output_")}
        tier = merged.get("serviceTier.name serviceTier trafficType.name trafficType") or self._tier
        usage |= {"units": units or None, "service_tier": _tier_name(tier)}
        self.usage = {name: value for name, value in usage.items() if value is not None}

    def _count_searches(self, body: Any) -> dict[str, int]:
        """Searches that OpenAI and Gemini bill for, and list in the answer rather than in its usage."""
        if queries := find(body, "candidates.0.groundingMetadata.webSearchQueries"):
            # Before Gemini 3, a grounded prompt is one charge however many queries it ran.
            once = any(old in str(self.facts.get("model")) for old in ("gemini-1", "gemini-2"))
            return {"web_searches": 1 if once else len(queries)}
        output = find(body, "output")
        billed = [
            _SEARCHES[kind]
            for item in (output if isinstance(output, list) else ())
            if (kind := find(item, "type")) in _SEARCHES and find(item, "action.type") in (None, "search")
        ]
        return {name: billed.count(name) for name in set(billed)}


def read_response(response: Any) -> tuple[dict[str, Any], Usage]:
    """The event fields and the usage of a whole response. What it does not say is left out."""
    reply = Reply()
    reply.read(response)
    return reply.facts, reply.usage


def _tier_name(tier: Any) -> str | None:
    """Vertex AI's `ON_DEMAND_FLEX` is everyone else's `flex`."""
    if not isinstance(tier, str):
        return None
    return tier.lower().removeprefix("on_demand").removeprefix("_") or "standard"
