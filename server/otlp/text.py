"""OTLP's JSON encoding: protobuf's JSON form, but with ids in hex. A null reads as an absent field."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hushtrace.producers.otel.span import Span
from hushtrace.schemas.records import Refused
from hushtrace.server.otlp.spans import MAX_DEPTH, REMOTE_PARENT, STATUS_ERROR, Decoded, Malformed, checked

_WRONG_SHAPE = (AttributeError, TypeError, ValueError, OverflowError)


def spans(body: bytes) -> Iterator[Decoded]:
    try:
        # orjson refuses half a surrogate pair, which JavaScript sends whenever it cuts an emoji in two.
        request = json.loads(body.decode("utf-8-sig", "replace") or "{}")
        for group in _items(request, "resourceSpans"):
            resource = _attributes(group.get("resource") or {})
            for scoped in _items(group, "scopeSpans"):
                scope = _text((scoped.get("scope") or {}).get("name"))
                for span in _items(scoped, "spans"):
                    yield _read(span, scope, resource)
    except RecursionError:
        raise Malformed("The body's JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise Malformed(f"The body is not JSON: see line {error.lineno}, column {error.colno}") from None
    except _WRONG_SHAPE:
        raise Malformed("The body is JSON, but not an OTLP trace request") from None


def _read(span: Any, scope: str, resource: dict[str, Any]) -> Decoded:
    try:
        status = span.get("status") or {}
        return checked(
            Span(
                trace_id=_text(span.get("traceId")).lower(),
                span_id=_text(span.get("spanId")).lower(),
                parent_span_id=_text(span.get("parentSpanId")).lower(),
                remote_parent=bool(int(span.get("flags") or 0) & REMOTE_PARENT),
                name=_text(span.get("name")),
                start_ns=int(span.get("startTimeUnixNano") or 0),
                end_ns=int(span.get("endTimeUnixNano") or 0),
                error=status.get("code") in (STATUS_ERROR, "STATUS_CODE_ERROR"),
                status_message=_text(status.get("message")),
                attributes=_attributes(span),
                events=[(_text(event.get("name")), _attributes(event)) for event in _items(span, "events")],
                scope=scope,
                resource=resource,
            )
        )
    except _WRONG_SHAPE:
        return Refused("a field has another JSON type than OTLP gives it")


def _items(parent: Any, field: str) -> list[Any]:
    items = parent.get(field) or []
    if not isinstance(items, list):
        raise TypeError
    return items


def _text(given: Any) -> str:
    text: str = given or ""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _attributes(parent: Any, field: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {_text(pair.get("key")): _value(pair.get("value"), depth) for pair in _items(parent, field)}


def _value(value: Any, depth: int) -> Any:
    """None if it cannot be read: one odd attribute does not cost a span."""
    with suppress(*_WRONG_SHAPE):
        match value:
            case {"stringValue": str(text)}:
                return _text(text)
            case {"intValue": int() | float() | str() as number}:
                return int(number)
            case {"doubleValue": int() | float() | str() as number}:
                return float(number)
            case {"boolValue": bool(flag)}:
                return flag
            case {"bytesValue": str(encoded)}:
                return base64.urlsafe_b64decode(encoded + "==")
            case {"arrayValue": dict(array)} if depth < MAX_DEPTH:
                return [_value(item, depth + 1) for item in _items(array, "values")]
            case {"kvlistValue": dict(pairs)} if depth < MAX_DEPTH:
                return _attributes(pairs, "values", depth + 1)
    return None
