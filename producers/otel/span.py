"""A finished span, in the one form that the receiver and the span processor both hand to the mapper."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Span(NamedTuple):
    """Ids are lower-case hex; `parent_span_id` is empty when there is no parent."""

    trace_id: str
    span_id: str
    parent_span_id: str
    remote_parent: bool
    name: str
    start_ns: int
    end_ns: int
    error: bool
    status_message: str
    attributes: Mapping[str, Any]
    events: Sequence[tuple[str, Mapping[str, Any]]]
    scope: str
    resource: Mapping[str, Any]
