"""The span mapping inside the agent's own process, so that content never leaves it."""

import threading
from functools import lru_cache, partial

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import StatusCode

from hushtrace.producers.origins import MAX_RUNS, Origin
from hushtrace.producers.otel.mapping import SpanMapper
from hushtrace.producers.otel.span import Span
from hushtrace.producers.producer import Producer
from hushtrace.producers.sender import THREAD_NAME
from hushtrace.schemas import records


class HushtraceSpanProcessor(SpanProcessor):
    """Records each ended span through a `Producer`: yours, or one made from `HUSHTRACE_*` variables.

    Construction raises `ConfigurationError` for a wrong setting. Ending a span never raises or waits.
    """

    def __init__(self, producer: Producer | None = None, *, tenant: str | None = None) -> None:
        self.producer = producer or Producer()
        self._owns_producer = producer is None
        self._mapper = SpanMapper(self.producer._settings)
        self._key, self._allowed = self.producer._tenant_key(tenant)
        self._put = self.producer._intake(None, self._allowed)
        self._origin = lru_cache(MAX_RUNS)(partial(_origin, self._key.tenant_hash))

    def on_end(self, span: ReadableSpan) -> None:
        if threading.current_thread().name == THREAD_NAME:
            return  # An instrumented client would otherwise report each delivery, for ever.
        acting = self.producer._acting()
        put = self._put if acting is self.producer else acting._intake(None, self._allowed)
        try:
            for event in self._mapper.events(_plain(span), self._key):
                line, billed = records.dumps(event) + b"\n", event["event"] == "model_call_completed"
                vital = billed or event["event"] == "run_finished"
                put(partial(bytes, line), self._origin(event["run_id"]), len(line), vital, billed)
        except Exception as error:
            self.producer._buffer.discard(bytes, self._origin(""), 0)
            self.producer._buffer.warn(f"a span could not be recorded ({type(error).__name__})")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """False on timeout, or if any event was lost since the previous flush."""
        return self.producer.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        """Flush. A producer that was passed in stays open for its owner."""
        (self.producer.close if self._owns_producer else self.producer.flush)()


def _origin(tenant_hash: str, trace_id: str) -> Origin:
    return Origin({"tenant_hash": tenant_hash, "run_id": trace_id, "trace_id": trace_id})


def _plain(span: ReadableSpan) -> Span:
    context, parent, scope = span.context, span.parent, span.instrumentation_scope
    assert context
    has_parent = parent is not None and parent.is_valid
    return Span(
        trace_id=f"{context.trace_id:032x}",
        span_id=f"{context.span_id:016x}",
        parent_span_id=f"{parent.span_id:016x}" if parent and has_parent else "",
        remote_parent=bool(parent and parent.is_remote),
        name=span.name,
        start_ns=span.start_time or 0,
        end_ns=span.end_time or 0,
        error=span.status.status_code is StatusCode.ERROR,
        status_message=span.status.description or "",
        attributes=dict(span.attributes or {}),
        events=[(event.name, event.attributes or {}) for event in span.events],
        scope=scope.name if scope else "",
        resource=span.resource.attributes,
    )
