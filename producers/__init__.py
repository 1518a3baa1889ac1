"""The SDK: record what an agent does, without its content and without making it wait."""

from importlib import import_module
from typing import TYPE_CHECKING

from hushtrace.producers.approval import ApprovalRequest
from hushtrace.producers.budget import Budget
from hushtrace.producers.buffer import Stats
from hushtrace.producers.calls import ModelCall, ToolCall
from hushtrace.producers.decorators import current_run, model, step, tool
from hushtrace.producers.producer import Producer
from hushtrace.producers.runs import Run
from hushtrace.producers.steps import Step
from hushtrace.producers.violations import (
    ApprovalDenied,
    BudgetExceeded,
    CheckFailed,
    LoopDetected,
    RuleViolation,
)
from hushtrace.schemas.settings import ConfigurationError

if TYPE_CHECKING:
    from hushtrace.producers.database import OutboxError
    from hushtrace.producers.outbox import Outbox
    from hushtrace.producers.relay import Relay
    from hushtrace.producers.testing import CapturingProducer, capture
else:
    # Most agents use none of these, which bring in sqlite3 and pydantic.
    _ON_DEMAND = {
        "OutboxError": "database",
        "Outbox": "outbox",
        "Relay": "relay",
        "CapturingProducer": "testing",
        "capture": "testing",
    }

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)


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
