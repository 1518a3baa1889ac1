"""Spans from `hushtrace export` also hold what the GenAI names cannot say. Admission checks it as usual."""

from datetime import timedelta
from typing import Any

import orjson

from hushtrace.producers.otel.span import Span
from hushtrace.schemas.events import Ending

_FIELDS = (
    *("subject_hash", "request_id", "profile", "step", "step_type", "label"),
    *("call_id", "attempt", "argument_digest", "result_digest", "usage"),
)
_BEGINNINGS = {
    "run_finished": "run_started",
    "step_finished": "step_started",
    "model_call_completed": "model_call_started",
    "tool_call_completed": "tool_call_requested",
}


def restored(event: dict[str, Any], span: Span) -> dict[str, Any]:
    """With retries, tool charges, digests and unfinished work as they were."""
    given = {field: span.attributes.get(f"hushtrace.{field}") for field in _FIELDS}
    event = event | {field: value for field, value in given.items() if value is not None}
    if given["usage"]:
        event["usage"] = orjson.loads(given["usage"])
    match span.attributes.get("hushtrace.state"):
        case "cancelled" | "limit" as status:
            event["status"] = status
        case "running" | "abandoned" | "started" | "uncertain":
            began = event["time"] - timedelta(milliseconds=event.get("duration_ms", 0))
            event = {field: value for field, value in event.items() if field not in Ending.__annotations__}
            # The ending, if a later export has it, must not be taken for a copy of this.
            event.update(event=_BEGINNINGS[event["event"]], event_id=f"{event['event_id']}.s", time=began)
    return event
