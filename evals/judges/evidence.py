"""What a judge may see. Fields are picked by name, so one that is new to events stays unseen."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from hushtrace.producers.reasoning import without_reasoning
from hushtrace.schemas.fixtures import Fixture

Kind = Literal["outcome", "steps", "claims", "tool_calls", "checks", "input", "output", "tool_results"]
CONTENT: frozenset[Kind] = frozenset(("input", "output", "tool_results"))
"""The kinds that come from fixtures, and not from events."""

_ENDING = ("status", "error_code")
_OBSERVED = {
    "outcome": (("run_finished",), ("name", "parent_run_id", "stop_reason", *_ENDING)),
    "steps": (("step_finished",), ("step_type", "name", "label", "result_count", *_ENDING)),
    "claims": (("step_finished", "check_evaluated"), ("claims", "resources")),
    "tool_calls": (
        ("tool_call_requested", "policy_decision", "tool_call_completed"),
        ("event", "tool", "step", "attempt", "policy", "result_class", "result_count", *_ENDING),
    ),
    "checks": (("check_evaluated",), ("rule", "verdict", "reason")),
}
_THOUGHT_KEY = re.compile(r"(?i)reasoning.*|thinking.*|thoughts?|scratchpad|chain.?of.?thought")
_TAG = r"(?:think(?:ing)?|thoughts?|reasoning|scratchpad)"
_BLOCK = re.compile(
    rf"<{_TAG}>.*?(?:</{_TAG}>|\Z)|(?-i:\[THINK\]).*?(?:\[/THINK\]|\Z)"
    r"|<\|channel\|>analysis.*?(?:<\|end\|>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
# Some chat templates open the block in the prompt, so the reply only closes it.
_UNOPENED = re.compile(rf"\A.*</{_TAG}>", re.DOTALL | re.IGNORECASE)


def content_of(fixtures: Iterable[Fixture]) -> dict[str, Any]:
    """The content in a run's fixtures, given in order of their start. Model calls are never read."""
    fixtures = list(fixtures)
    run = next((fixture for fixture in fixtures if fixture.kind == "run"), None)
    if run is None:
        return {}
    tools = [fixture for fixture in fixtures if fixture.kind == "tool"]
    content = {"input": run.input, "output": run.output}
    if not any(tool.omitted for tool in tools):
        content["tool_results"] = [{"tool": t.name, "input": t.input, "output": t.output} for t in tools]
    return content


def gather(
    declared: Iterable[Kind], events: Sequence[Mapping[str, Any]], content: Mapping[str, Any]
) -> dict[str, Any]:
    """The declared evidence and nothing else. Content that is not at hand is None."""
    return {
        kind: _visible(to_jsonable_python(content.get(kind), bytes_mode="base64", fallback=_unseen))
        if kind in CONTENT
        else _observed(kind, events)
        for kind in declared
    }


def _unseen(value: object) -> str:
    """An unknown object's text could hold anything, so only its class is shown."""
    return f"[{type(value).__name__}]"


def _observed(kind: Kind, events: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    kinds, fields = _OBSERVED[kind]
    chosen = (event for event in events if event["event"] in kinds)
    rows = ({name: e[name] for name in fields if e.get(name) not in (None, "", {})} for e in chosen)
    return list(filter(None, rows))


def _visible(value: Any) -> Any:
    """An answer or a tool's result may itself be a model's response, as data or as JSON text."""
    return _thoughtless(without_reasoning(value))


def _thoughtless(value: Any) -> Any:
    if isinstance(value, dict):
        if value.get("part_kind") == "thinking":
            return "[reasoning]"
        return {key: _thoughtless(item) for key, item in value.items() if not _THOUGHT_KEY.fullmatch(key)}
    if isinstance(value, list):
        return list(map(_thoughtless, value))
    if not isinstance(value, str):
        return value
    unfenced = value.strip().strip("`").removeprefix("json").lstrip()
    if unfenced.startswith(("{", "[")):
        with suppress(ValueError):
            return _visible(json.loads(unfenced))
    return _UNOPENED.sub("[reasoning]", _BLOCK.sub("[reasoning]", value))
