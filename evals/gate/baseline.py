"""What is measured of a release. The baseline file is this, for a known-good one: names and figures only."""

from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hushtrace.evals.files import FileError, describe
from hushtrace.evals.gate.statistics import Tally
from hushtrace.evals.gate.verdicts import missing


class Measured(BaseModel):
    """One case, over its trials."""

    digest: str
    """Changes with the case's input, slices, oracles or fixtures."""
    slices: list[str]
    abuse: bool
    tally: Tally
    cost_usd: list[Decimal | None] = Field(min_length=1)
    duration_ms: list[float | None] = Field(min_length=1)


class Release(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    schema_version: int
    emits: list[str]
    """The events, fields and attributes that a consumer could rely on."""
    cases: dict[str, Measured]
    recordings: list[str] = []
    judged: dict[str, dict[str, Tally]] = {}
    """By a judge's fingerprint, then by case."""

    @classmethod
    def load(cls, path: Path) -> "Release | None":
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise FileError(
                f"{path} is not a baseline ({describe(error)}); restore it, or save one"
            ) from None

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.new")
        draft.write_text(self.model_dump_json(indent=2) + "\n", "utf-8")
        draft.replace(path)


NO_BASELINE = missing("There is no baseline; save one from a known-good release with --save-baseline")
Pairs = dict[str, tuple[Measured, Measured]]
"""The baseline's and the candidate's measurements, by case."""


def comparable(baseline: Release, candidate: Release) -> Pairs:
    """The cases that are the same in both."""
    return {
        name: (before, after)
        for name, after in candidate.cases.items()
        if (before := baseline.cases.get(name)) and before.digest == after.digest
    }


def groups(cases: dict[str, Measured]) -> dict[str, list[str]]:
    """The names of all cases, and of each slice's, under a title."""
    found = {"All cases": list(cases)} if cases else {}
    for name, case in cases.items():
        for title in case.slices:
            found.setdefault(f"Slice {title}", []).append(name)
    return found
