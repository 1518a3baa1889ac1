"""The SDK: record what an agent does, without its content and without making it wait."""

from hushtrace.producers.buffer import Stats
from hushtrace.producers.calls import ModelCall, ToolCall
from hushtrace.producers.database import OutboxError
from hushtrace.producers.decorators import current_run, model, step, tool
from hushtrace.producers.outbox import Outbox
from hushtrace.producers.producer import Producer
from hushtrace.producers.relay import Relay
from hushtrace.producers.runs import Run, Step
from hushtrace.producers.testing import CapturingProducer
from hushtrace.schemas.settings import ConfigurationError

__all__ = [
    "CapturingProducer",
    "ConfigurationError",
    "ModelCall",
    "Outbox",
    "OutboxError",
    "Producer",
    "Relay",
    "Run",
    "Stats",
    "Step",
    "ToolCall",
    "current_run",
    "model",
    "step",
    "tool",
]
