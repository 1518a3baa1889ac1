"""Fixtures: how they travel to the gateway, and how they read once opened."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Base64Bytes, BaseModel, Field

from hushtrace.schemas.fields import Pseudonym, RunId


class Terms(BaseModel):
    """What the gateway tells an agent before it seals."""

    public_key: str | None = Field(pattern="^[0-9a-f]{64}$", description="Null if it keeps no fixtures")
    reasoning: bool
    tenants: dict[str, str] = Field(description="Pseudonyms that this token's events have replaced")


class Upload(BaseModel):
    """One line of an upload: the values of one event."""

    tenant_hash: str = Field(pattern="^t:[0-9a-f]{16}$")
    run_id: RunId
    subject_hash: Pseudonym = ""
    began: AwareDatetime = Field(description="When the run began, which decides whether an erasure covers it")
    fixture: str = Field(pattern="^[0-9a-f]{32}$")
    sealed: Base64Bytes


class Failure(BaseModel):
    code: str
    exception: str | None = Field(None, description="The class, as `module.Name`, if one was raised")
    message: str | None = None


class Fixture(BaseModel):
    """A run, or one attempt at a call."""

    span_id: str
    parent_span_id: str | None = None
    call_id: str | None = None
    kind: Literal["run", "model", "tool"]
    name: str = ""
    step: int | None = None
    attempt: int = 1
    started_at: AwareDatetime
    duration_ms: float | None = None
    lane: str | None = Field(None, description="The task or thread on which it began")
    within: str | None = Field(None, description="The span of the model call that made this model call")
    keywords: bool = Field(False, description="A run's input is a decorated function's arguments, by name")
    status: str | None = Field(None, description="Null if it was denied, or its end is not in the vault")
    argument_digest: str | None = Field(None, description="Of the input as it was before scrubbing")
    input: Any = None
    output: Any = None
    response: Any = Field(None, description="A model provider's whole response")
    reasoning: str | None = None
    error: Failure | None = None
    omitted: dict[str, str] = Field({}, description="The values that were left out, each with the reason")


class Recording(BaseModel):
    run_id: str
    fixtures: list[Fixture] = Field(description="In the order in which they began")
    missing: int = Field(description="Pointers with nothing behind them that the vault's key opens")
    subagents: list[str] = Field(
        default=[], description="The runs beneath this one, each with its own recording"
    )

    def including(self, subagents: Iterable[Self], parents: Mapping[str, str | None]) -> Self:
        """One recording of the run and its sub-agents, in which a parent is the nearest run or call.

        `parents` gives the parent of each span that has no fixture, such as a step.
        """
        parts = [self, *subagents]
        fixtures = {fixture.span_id: fixture for part in parts for fixture in part.fixtures}

        def nearest(span: str | None) -> str | None:
            seen = set()
            while span and span in parents and span not in fixtures and span not in seen:
                seen.add(span)
                span = parents[span]
            return span

        placed = (
            f.model_copy(update={"parent_span_id": nearest(f.parent_span_id)}) for f in fixtures.values()
        )
        return type(self)(
            run_id=self.run_id,
            fixtures=joined(placed),
            missing=sum(part.missing for part in parts),
            subagents=sorted(set(self.subagents) - {part.run_id for part in parts if part.fixtures}),
        )


def joined(parts: Iterable[Fixture]) -> list[Fixture]:
    """One fixture for each span, from its start and then its end, in the order in which they began."""
    spans: dict[str, Fixture] = {}
    for part in parts:
        first = spans.get(part.span_id, part)
        given = {name: getattr(part, name) for name in part.model_fields_set}
        spans[part.span_id] = first.model_copy(update=given | {"omitted": first.omitted | part.omitted})
    return sorted(spans.values(), key=lambda fixture: (fixture.started_at, fixture.span_id))
