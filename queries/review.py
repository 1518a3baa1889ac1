"""Rubrics, and what is left for a reviewer to label. Nothing here reads a judge's score."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from hushtrace.queries.scope import Scope
from hushtrace.schemas.calibrations import JUDGE_PROFILE
from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store
from hushtrace.sinks.tenants import TenantNames

Word = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9_.-]{1,64}$")]


class RubricTerms(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Word
    question: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    labels: list[Word] = Field(min_length=2, max_length=20)

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: list[str]) -> list[str]:
        if len(set(labels)) < len(labels):
            raise ValueError("a label is given twice")
        return labels


class Rubric(RubricTerms):
    version: int


TASK_DONE = Rubric(
    name="task_done",
    version=1,
    question="Did the agent do what it was asked to?",
    labels=["yes", "no", "unsure"],
)


def rubrics(store: Store) -> dict[str, Rubric]:
    """The latest version of each, by name."""
    stored = Control(store).read("rubric")["rubric"]
    return {TASK_DONE.name: TASK_DONE} | {name: Rubric(**stored[name]) for name in sorted(stored)}


class Item(BaseModel):
    kind: Literal["run", "finding"]
    id: str = Field(description="The run's or the finding's")
    run_id: str
    tenant: str
    tenant_hash: str
    name: str = Field(description="The run's profile, or the finding's rule")
    time: datetime


class Queue(BaseModel):
    rubric: Rubric
    waiting: int
    """How many there are, shown or not."""
    items: list[Item]


def review_queue(
    store: Store,
    scope: Scope,
    tenants: TenantNames,
    reviewer: str,
    rubric: Rubric,
    kind: Literal["run", "finding"] | None = None,
    limit: int = 20,
) -> Queue:
    """Ended top-level runs that this reviewer has not labelled under this version, and unmarked findings.

    The order follows from ids alone, so the first n are a fair sample, and the same for every reviewer.
    """
    rows = store.query(
        f"""SELECT *, count() OVER () AS waiting FROM (
            SELECT 'run' AS kind, run_id AS id, run_id, toString(tenant_hash) AS tenant_hash,
                toString(profile) AS name, started_at AS time
            FROM {scope.rows("agent_runs", "started_at")}
            WHERE parent_run_id = '' AND status NOT IN ('running', 'dropped') AND profile != '{JUDGE_PROFILE}'
            AND (tenant_hash, run_id) NOT IN (
                SELECT tenant_hash, run_id FROM {scope.rows("scores")}
                WHERE source = 'human' AND scorer = {{reviewer:String}}
                    AND name = {{rubric:String}} AND version = {{version:String}}
            )
            UNION ALL
            SELECT 'finding', id, run_id, toString(tenant_hash), toString(rule), time
            FROM {scope.rows("findings", "time")}
            WHERE id NOT IN (SELECT finding_id FROM {scope.rows("reviews")})
        ) WHERE {{kind:String}} IN ('', kind)
        ORDER BY sipHash64(id), tenant_hash LIMIT {{limit:UInt32}}""",
        scope.parameters
        | {"reviewer": reviewer, "rubric": rubric.name, "version": str(rubric.version)}
        | {"kind": kind or "", "limit": limit},
    )
    items = [Item(**row, tenant=tenants[row["tenant_hash"]]) for row in rows]
    return Queue(rubric=rubric, waiting=rows[0]["waiting"] if rows else 0, items=items)
