"""The SDK: record what an agent does, without its content and without making it wait."""

from hushtrace.producers.approval import ApprovalRequest
from hushtrace.producers.budget import Budget
from hushtrace.producers.buffer import Stats
from hushtrace.producers.calls import ModelCall, ToolCall
from hushtrace.producers.database import OutboxError
from hushtrace.producers.decorators import current_run, model, step, tool
from hushtrace.producers.outbox import Outbox
from hushtrace.producers.producer import Producer
from hushtrace.producers.relay import Relay
from hushtrace.producers.runs import Run, Step
from hushtrace.producers.testing import CapturingProducer, capture
from hushtrace.producers.violations import (
    ApprovalDenied,
    BudgetExceeded,
    CheckFailed,
    LoopDetected,
    RuleViolation,
)
from hushtrace.schemas.settings import ConfigurationError

__all__ = [
    "ApprovalDenied",
    "ApprovalRequest",
    "Budget",
    "BudgetExceeded",
    "CapturingProducer",
    "CheckFailed",
    "ConfigurationError",
    "LoopDetected",
    "ModelCall",
    "Outbox",
    "OutboxError",
    "Producer",
    "Relay",
    "RuleViolation",
    "Run",
    "Stats",
    "Step",
    "ToolCall",
    "capture",
    "current_run",
    "model",
    "step",
    "tool",
]
