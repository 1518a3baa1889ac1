"""What the reads return. As JSON, money is a plain decimal string."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer


def _plain(amount: Decimal) -> str:
    whole, _, fraction = format(amount, "f").partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


Money = Annotated[Decimal, PlainSerializer(_plain, when_used="json")]
Pairs = Annotated[dict[str, str], BeforeValidator(dict)]


class Totals(BaseModel):
    """Sums of what is known. They are lower bounds unless marked complete."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Money = Decimal(0)
    usage_complete: bool = True
    cost_complete: bool = True


class Run(Totals):
    """One run's summary. Its sub-agents are runs of their own."""

    run_id: str
    tenant: str
    tenant_hash: str
    subject_hash: str
    name: str
    trace_id: str
    request_id: str
    conversation_id: str
    parent_run_id: str
    profile: str
    release: str
    prompt_version: str = ""
    toolset_version: str = ""
    model_version: str = ""
    started_at: datetime
    duration_ms: float
    status: str
    error_code: str
    stop_reason: str
    steps: int
    model_calls: int
    tool_calls: int
    failed_tool_calls: int
    retries: int
    calls_without_usage: int
    unpriced_calls: int
    loop: bool
    dropped_events: int
    events_complete: bool


class Cost(Totals):
    """One group's totals, with a further field for each dimension that was asked for."""

    model_config = ConfigDict(extra="allow")

    model_calls: int
    retries: int
    calls_without_usage: int
    unpriced_calls: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    runs: int
    """Top-level runs. This and the other per-run figures include the work of their sub-agents."""
    successful_runs: int
    cost_per_successful_run_usd: Money | None
    calls_per_run: float | None
    provider_usd: Money | None
    tool_usd: Money | None
    retry_usd: Money | None
    loop_usd: Money | None
    cache_hit_rate: float | None = None
    billed_usd: Money | None = None
    """What the rate card says that customers owe."""
    billed_complete: bool | None = None


class Finding(BaseModel):
    id: str
    rule: str
    run_id: str
    tenant: str
    tenant_hash: str
    mode: str
    time: datetime
    evidence: dict[str, Any]
    wasted_usd: Money | None = None
    """For a loop, the known cost of its repeats."""
    review: Literal["right", "wrong"] | None = None


class Span(Totals):
    """A node of a run's tree, with the totals of itself and all beneath it.

    A `gap` stands for a parent that was named but never arrived.
    """

    run_id: str
    span_id: str
    parent_span_id: str = ""
    depth: int = 0
    kind: Literal["run", "step", "model", "tool", "gap"]
    name: str = ""
    state: str = ""
    step: int | None = None
    step_type: str = ""
    label: str = ""
    attempt: int | None = None
    error_code: str = ""
    started_at: datetime
    duration_ms: float | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    call_id: str = ""
    """Shared by the attempts of one call."""
    provider: str = ""
    tool_version: str = ""
    policy: str = ""
    argument_digest: str = ""
    result_digest: str = ""
    stop_reason: str = ""
    result_count: int | None = None
    resources: Pairs = Field(default_factory=dict)
    claims: Pairs = Field(default_factory=dict)
    duplicate: bool = False
    """Another span recorded the same response; only one of them is charged."""
    metered: bool = False
    """The ledger has a row for this span or one beneath it."""


class RunDetail(Run):
    findings: list[Finding]
    spans: list[Span]
    """Depth first, siblings in order of time, beginning with the run itself."""
