"""OpenTelemetry spans as events. Only `HushtraceSpanProcessor` needs OpenTelemetry: the `otel` extra."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushtrace.producers.otel.processor import HushtraceSpanProcessor

__all__ = ["HushtraceSpanProcessor"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hushtrace.producers.otel.processor import HushtraceSpanProcessor

    return HushtraceSpanProcessor
