"""Scores: what an oracle, a person or a judge made of a run. Sources are never merged."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from hushtrace.sinks.store import Store

Source = Literal["oracle", "human", "judge"]
END_USER = "user"
"""The scorer of feedback."""


class Score(BaseModel):
    """Replaces the run's earlier score of the same source, name and scorer. It holds no free text."""

    tenant_hash: str
    run_id: str
    source: Source
    name: str = Field(description="The oracle or rubric")
    scorer: str = Field(default="", description="A reviewer's token id, `user`, or a judge's fingerprint")
    version: str = Field(default="", description="Of the rubric or oracle")
    label: str = Field(default="", description="Empty, with no value, if the score is missing")
    value: float | None = None
    reason: str = Field(default="", description="Why an oracle failed, or why a score is missing")
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


def write_scores(store: Store, scores: Iterable[Score]) -> None:
    store.insert_rows("score_rows", [score.model_dump() for score in scores])
