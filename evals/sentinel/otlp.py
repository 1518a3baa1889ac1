"""Spans with a sentinel in every place where OTLP has text, in both encodings."""

import base64
import json
import secrets
import time
from typing import Any

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from hushtrace.evals.sentinel.stage import Stage

PROTOBUF_TRACE, JSON_TRACE = "5e" * 16, "5f" * 16
_ROUTE = "POST /v1/traces"
_KINDS: tuple[dict[str, str], ...] = (
    {"gen_ai.operation.name": "invoke_agent"},
    {"gen_ai.operation.name": "chat"},
    {"gen_ai.operation.name": "execute_tool"},
    {"openinference.span.kind": "LLM"},
    {"langfuse.observation.type": "tool"},
    {"ai.operationId": "ai.toolCall"},
    {},
)
_CONTENT = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "user.id"),
    *("gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "input.value", "output.value", "metadata"),
    *("langfuse.observation.input", "langfuse.observation.output", "ai.toolCall.args", "url.full"),
)
# Names are kept at every capture level, so only a credential must not survive there.
_NAMES = (
    *("gen_ai.agent.name", "gen_ai.tool.name", "gen_ai.request.model", "gen_ai.response.id", "error.type"),
    *("gen_ai.provider.name", "gen_ai.conversation.id", "service.name", "service.version"),
)


def send_json(stage: Stage, trace_id: str) -> None:
    stage.request(_ROUTE, body=json.dumps(_request(stage, trace_id)).encode())


def send_protobuf(stage: Stage, trace_id: str) -> None:
    request = _request(stage, trace_id)
    for group in request["resourceSpans"]:
        for span in group["scopeSpans"][0]["spans"]:
            for name in ("traceId", "spanId", "parentSpanId"):
                span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    body = ParseDict(request, TracesData()).SerializeToString()
    for sent in (body, body[:-1]):
        stage.request(_ROUTE, body=sent, headers={"Content-Type": "application/x-protobuf"})


def _request(stage: Stage, trace_id: str) -> dict[str, Any]:
    groups = []
    for sentinel in stage.planted:
        text = sentinel.text
        # OTLP does not mark reasoning apart from other content, so that one goes where nothing is kept.
        content = () if sentinel.name == "reasoning" else _CONTENT
        values = dict.fromkeys([text, *content, *(_NAMES if sentinel.credential else ())], text)
        failure = text if content else ""
        spans = [_span(trace_id, text, kind | values, failure) for kind in _KINDS]
        spans[0]["parentSpanId"] = ""
        spans.append(spans[-1] | {"spanId": text.encode().hex()})
        scope = {"name": text, "version": text, "attributes": _attributes(values)}
        resource = {"attributes": _attributes(values)}
        groups.append({"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]})
    return {"resourceSpans": groups}


def _span(trace_id: str, text: str, values: dict[str, str], failure: str) -> dict[str, Any]:
    exception = _attributes({"exception.message": failure, "exception.stacktrace": text})
    return {
        "traceId": trace_id,
        "spanId": secrets.token_hex(8),
        "parentSpanId": secrets.token_hex(8),
        "traceState": text,
        "name": f"answer {text}",
        "startTimeUnixNano": time.time_ns(),
        "endTimeUnixNano": time.time_ns(),
        "attributes": _attributes(values),
        "events": [{"name": "exception", "attributes": exception}, {"name": text}],
        "status": {"code": 2, "message": failure},
    }


def _attributes(values: dict[str, str]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
