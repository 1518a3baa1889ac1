"""OTLP's protobuf encoding.

The stock classes refuse a whole request for one string that is not UTF-8, or one value nested too deep. So
it is read with a copy of the schema in which strings, spans and nested values are bytes, opened one by one.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from hushtrace.producers.otel.span import Span
from hushtrace.schemas.records import Refused
from hushtrace.server.otlp.spans import MAX_DEPTH, REMOTE_PARENT, STATUS_ERROR, Decoded, Malformed, checked

_OPENED_LATER = ("spans", "array_value", "kvlist_value")


def _parsers(*names: str) -> list[Any]:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = list(file.message_type)
        for message in messages:
            messages.extend(message.nested_type)
            for field in message.field:
                if field.type == FieldDescriptorProto.TYPE_STRING or field.name in _OPENED_LATER:
                    field.type = FieldDescriptorProto.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    found = (pool.FindMessageTypeByName(f"opentelemetry.proto.{name}") for name in names)
    return [message_factory.GetMessageClass(descriptor).FromString for descriptor in found]


# An export request has the same wire form as TracesData.
_request, _span, _array, _map = _parsers(
    "trace.v1.TracesData", "trace.v1.Span", "common.v1.ArrayValue", "common.v1.KeyValueList"
)


def spans(body: bytes) -> Iterator[Decoded]:
    try:
        for group in _request(body).resource_spans:
            resource = _attributes(group.resource.attributes)
            for scoped in group.scope_spans:
                scope = _text(scoped.scope.name)
                for span in scoped.spans:
                    yield _read(span, scope, resource)
    except DecodeError:
        raise Malformed("The body is not an OTLP trace request in protobuf") from None


def _read(encoded: bytes, scope: str, resource: dict[str, Any]) -> Decoded:
    try:
        span = _span(encoded)
        status = span.status
        return checked(
            Span(
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_span_id=span.parent_span_id.hex(),
                remote_parent=bool(span.flags & REMOTE_PARENT),
                name=_text(span.name),
                start_ns=span.start_time_unix_nano,
                end_ns=span.end_time_unix_nano,
                error=status.code == STATUS_ERROR,
                status_message=_text(status.message),
                attributes=_attributes(span.attributes),
                events=[(_text(event.name), _attributes(event.attributes)) for event in span.events],
                scope=scope,
                resource=resource,
            )
        )
    except DecodeError:
        return Refused("not a span in protobuf")


def _text(encoded: bytes) -> str:
    return encoded.decode("utf-8", "replace")


def _attributes(pairs: Iterable[Any], depth: int = 0) -> dict[str, Any]:
    # Most of the receiver's time goes here, so the common case, a string, calls no function of ours.
    return {
        pair.key.decode("utf-8", "replace"): (
            text.decode("utf-8", "replace")
            if (text := (value := pair.value).string_value)
            else value.int_value or _value(value, depth)
        )
        for pair in pairs
    }


def _value(value: Any, depth: int) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value":
            return _text(value.string_value)
        case "int_value" | "double_value" | "bool_value" | "bytes_value":
            return getattr(value, kind)
        case "array_value" if depth < MAX_DEPTH:
            return [_value(item, depth + 1) for item in _array(value.array_value).values]
        case "kvlist_value" if depth < MAX_DEPTH:
            return _attributes(_map(value.kvlist_value).values, depth + 1)
    return None
