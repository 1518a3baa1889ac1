"""Fixtures: how they travel to the gateway, and how they read once opened."""

from typing import Any, Literal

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
