"""What may be said of a run or a call when it is made."""

from collections.abc import Collection
from typing import TypedDict

from hushtrace.producers.budget import Budget
from hushtrace.producers.spans import Attributes
from hushtrace.producers.values import Moment


class RunOptions(TypedDict, total=False):
    tenant: str | None
    subject: object
    """The person that the run is for. Only a keyed pseudonym of `str(subject)` is kept."""
    input: object
    """The task. Kept only at the `fixture` level."""
    run_id: str | None
    trace_id: str | None
    traceparent: str | None
    """A W3C header from the caller. One that is not valid is ignored."""
    request_id: str | None
    conversation_id: str | None
    parent_run_id: str | None
    profile: str | None
    """The type of task. The run's name when missing."""
    release: str | None
    prompt_version: str | None
    toolset_version: str | None
    model_version: str | None
    state_version: int | None
    attributes: Attributes | None
    at: Moment | None
    """When the run began. Its spans move into the past with it."""
    budget: Budget | None
    """In place of the producer's. A sub-agent also counts toward the budgets above it."""
    enforce: Collection[str] | None
    """Rules to enforce here and in sub-agents, beside the producer's: `loop`, or the names of checks."""
    detached: bool
    """Not a sub-agent, although it starts inside another run."""


class CallOptions(TypedDict, total=False):
    attempt: int | None
    """From 2 up, this continues the run's latest call of the same name, or that of `step` and `ordinal`."""
    step: int | None
    ordinal: int | None
    attributes: Attributes | None
    at: Moment | None
