"""The event contract.

Events are typed dictionaries because pydantic validates them twice as fast as models, and Arrow
reads them as they are. An optional field may be absent, null or empty.
A new version only adds fields.
"""

from datetime import datetime
from typing import Annotated, Any, Literal, Required

from typing_extensions import TypedDict

from hushtrace.schemas.checking import Bounds
from hushtrace.schemas.fields import (
    Amount,
    Attributes,
    Code,
    Count,
    Digest,
    Excerpt,
    Flag,
    Id,
    Milliseconds,
    Money,
    Name,
    Pointer,
    Privacy,
    Pseudonym,
    Rating,
    Reasoning,
    References,
    RunId,
    Temperature,
    TraceId,
    Units,
    Version,
)

SCHEMA_VERSION = 3
FEEDBACK = "feedback_given"

Status = Annotated[Literal["ok", "error", "cancelled", "limit"], Privacy.SAFE]
Decision = Annotated[Literal["allow", "deny", "ask"], Privacy.SAFE]


class Usage(TypedDict, total=False):
    """What one call consumed. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: Count | None
    output_tokens: Count | None
    cache_read_tokens: Count | None
    cache_write_tokens: Count | None
    reasoning_tokens: Count | None
    units: Units | None
    """Further billable counts under genai-prices' names, such as `input_audio_tokens`."""
    service_tier: Code | None
    reported_cost_usd: Money | None
    """What the provider said it charged. It wins over any estimate."""
    estimated_cost_usd: Money | None
    """The producer's own estimate, used when Hushtrace has no price."""
    price_table_version: Name | None


class Envelope(TypedDict, total=False):
    """What any event may carry: its own identity, its run's and its span's."""

    schema_version: Annotated[int, Bounds(ge=1, le=SCHEMA_VERSION), Privacy.SAFE] | None
    event_id: Id | None
    """Unique within the run. Derived from the event's content when missing."""
    time: Annotated[datetime, Bounds(tz_constraint="aware"), Privacy.SAFE] | None
    """When it happened; for an event that ends a span, the end. The time of receipt when missing."""
    run_id: Required[RunId]
    tenant_hash: Pseudonym | None
    subject_hash: Pseudonym | None
    trace_id: TraceId | None
    request_id: Id | None
    conversation_id: Id | None
    parent_run_id: Id | None
    profile: Name | None
    """The type of task."""
    release: Name | None
    prompt_version: Name | None
    toolset_version: Name | None
    model_version: Name | None
    span_id: Id | None
    """Pairs a start with its end. Each attempt at a call is a span of its own."""
    parent_span_id: Id | None
    step: Count | None
    state_version: Version | None
    attributes: Attributes | None
    fixture: Pointer | None
    """Points to this event's full input or output, sealed in the vault."""
    incidental: Flag | None
    """This event alone makes no run: a trace of only such events is listed only if it holds a charge."""
    dropped_fields: Count | None
    """How many fields or entries were left out of this event, by the producer or on admission."""


class Ending(TypedDict, total=False):
    status: Status | None
    """When missing: `error` if there is an `error_code`, else `ok`."""
    error_code: Code | None
    error_message: Excerpt | None
    duration_ms: Milliseconds | None
    input_excerpt: Excerpt | None
    output_excerpt: Excerpt | None


class Step(Envelope, total=False):
    step_type: Code | None
    """`route`, `retrieve`, `generate`, `check`, `agent` or a word of your own."""
    name: Name | None


class Call(Envelope, total=False):
    call_id: Id | None
    """The logical call, kept across attempts. The span's id when missing."""
    ordinal: Count | None
    attempt: Count | None
    argument_digest: Digest | None


class ModelCall(Call, total=False):
    model: Name | None
    """The model that answered if known, else the one asked for."""
    provider: Name | None
    temperature: Temperature | None


class ToolCall(Call, total=False):
    tool: Required[Name]
    tool_version: Name | None
    policy: Decision | None
    polling: Flag | None
    """The tool is meant to be called until its answer changes, so repeating it is no loop."""
    turn: Count | None
    """How often the user has spoken again in this run. Calls of different turns repeat nothing."""


class RunStarted(Envelope, total=False):
    """An agent, or with `parent_run_id` a sub-agent, took on a task."""

    event: Required[Literal["run_started"]]
    name: Name | None


class RunFinished(Envelope, Ending, total=False):
    """The run ended."""

    event: Required[Literal["run_finished"]]
    name: Name | None
    stop_reason: Code | None


class StepStarted(Step, total=False):
    """A unit of the agent's work began."""

    event: Required[Literal["step_started"]]


class StepFinished(Step, Ending, total=False):
    """A step ended, with what it chose and what it relied on."""

    event: Required[Literal["step_finished"]]
    label: Name | None
    result_count: Count | None
    resources: References | None
    claims: References | None


class ModelCallStarted(ModelCall, total=False):
    """A request was sent to a model. Without its completion the call is uncertain."""

    event: Required[Literal["model_call_started"]]


class ModelCallCompleted(ModelCall, Ending, total=False):
    """A model answered, or the attempt failed. Without `usage` its cost is unknown."""

    event: Required[Literal["model_call_completed"]]
    response_id: Id | None
    """The provider's id for its answer. Spans that share one are charged once."""
    stop_reason: Code | None
    result_digest: Digest | None
    reasoning_excerpt: Reasoning | None
    usage: Usage | None


class ToolCallRequested(ToolCall, total=False):
    """A tool call was proposed."""

    event: Required[Literal["tool_call_requested"]]


class PolicyDecision(ToolCall, total=False):
    """The application's policy ruled on a proposed call."""

    event: Required[Literal["policy_decision"]]
    rule: Name | None
    rule_version: Name | None
    reason: Code | None


class ToolCallCompleted(ToolCall, Ending, total=False):
    """A tool ran. Its `usage` is a tool charge, never a model call."""

    event: Required[Literal["tool_call_completed"]]
    result_digest: Digest | None
    result_class: Code | None
    result_count: Count | None
    media: References | None
    """Binary parts of the arguments or result: keyed digest to `type;size`."""
    usage: Usage | None


class StateUpdated(Envelope, total=False):
    """The agent's durable state moved to `state_version`."""

    event: Required[Literal["state_updated"]]
    result_digest: Digest | None


class CheckEvaluated(Envelope, total=False):
    """The application ran one of its own quality checks."""

    event: Required[Literal["check_evaluated"]]
    rule: Required[Name]
    rule_version: Name | None
    verdict: Required[Annotated[Literal["pass", "fail", "unknown"], Privacy.SAFE]]
    reason: Code | None
    claims: References | None
    mode: Annotated[Literal["observe", "enforce"], Privacy.SAFE] | None
    """`enforce` if the failure was raised in the agent. `observe` when missing."""


class RuleFired(Envelope, total=False):
    """A rule that runs outside the pipeline, such as a budget, fired. Each event becomes a finding."""

    event: Required[Literal["rule_fired"]]
    rule: Required[Name]
    mode: Annotated[Literal["observe", "enforce"], Privacy.SAFE] | None
    """`enforce` if the run was stopped. `observe` when missing."""
    scope: Code | None
    """What the rule counts over, such as `run` or `tenant_day`."""
    measure: Code | None
    threshold: Amount | None
    observed: Amount | None
    unknown_calls: Count | None
    """Calls that `observed` leaves out, because their usage or price is unknown."""


class FeedbackGiven(Envelope, total=False):
    """An end user rated the run, at any time. It becomes a score, and is no part of the run."""

    event: Required[Literal["feedback_given"]]
    name: Required[Name]
    value: Rating | None
    label: Name | None
    """One word. Anything else is stored as a keyed digest."""


class EventsDropped(Envelope, total=False):
    """The producer had to drop events of this run. Notices add up."""

    event: Required[Literal["events_dropped"]]
    dropped_events: Required[Count]
    dropped_usage: Count | None
    """How many of them would have carried usage."""


class _ByKind:
    """Pydantic's discriminator, named so late that the SDK need not import it."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Discriminator

        return handler.generate_schema(Annotated[source, Discriminator("event")])


Event = Annotated[
    RunStarted
    | RunFinished
    | StepStarted
    | StepFinished
    | ModelCallStarted
    | ModelCallCompleted
    | ToolCallRequested
    | PolicyDecision
    | ToolCallCompleted
    | StateUpdated
    | CheckEvaluated
    | RuleFired
    | FeedbackGiven
    | EventsDropped,
    _ByKind(),
]

RUN_FIELDS = (
    "subject_hash",
    "trace_id",
    "request_id",
    "conversation_id",
    "parent_run_id",
    "profile",
    "release",
    "prompt_version",
    "toolset_version",
    "model_version",
)
"""Facts about the whole run, which any of its events may supply."""
