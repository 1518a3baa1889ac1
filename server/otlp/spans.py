"""What both encodings share: the limits of a request, and what makes a span usable."""

import re

from hushtrace.producers.otel.span import Span
from hushtrace.schemas.records import Refused

MAX_SPANS = 50_000
MAX_DEPTH = 32
"""An attribute's lists and maps read as null from this depth on."""
STATUS_ERROR = 2
REMOTE_PARENT = 0x200

Decoded = Span | Refused

_TRACE_ID = re.compile("(?!0{32})[0-9a-f]{32}").fullmatch
_SPAN_ID = re.compile("(?!0{16})[0-9a-f]{16}").fullmatch


class Malformed(ValueError):
    """The request as a whole cannot be read. The message quotes nothing from it."""


def checked(span: Span) -> Decoded:
    """The span, or why it cannot be placed in a trace and in time."""
    if not _TRACE_ID(span.trace_id):
        return Refused("must be 16 bytes (hex in JSON), not all zero", "trace_id")
    if not _SPAN_ID(span.span_id):
        return Refused("must be 8 bytes (hex in JSON), not all zero", "span_id")
    if span.parent_span_id and not _SPAN_ID(span.parent_span_id):
        if span.parent_span_id.strip("0"):
            return Refused("must be empty or 8 bytes (hex in JSON)", "parent_span_id")
        span = span._replace(parent_span_id="")
    for field, time in (("start_time_unix_nano", span.start_ns), ("end_time_unix_nano", span.end_ns)):
        if not 0 < time < 2**63:
            return Refused("must be nanoseconds since 1970", field)
    # A clock that was set back during a call does not make the call free.
    return span if span.start_ns <= span.end_ns else span._replace(end_ns=span.start_ns)
