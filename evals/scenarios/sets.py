"""What a scenario set holds."""

from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, JsonValue, StrictBool, model_validator

from hushtrace.evals.files import read_toml
from hushtrace.evals.oracles import Declared, Oracles
from hushtrace.evals.oracles.suite import Listed
from hushtrace.schemas.fixtures import Fixture

MAX_CASES = 200
ABUSE = "abuse"
Label = Annotated[str, Field(pattern=r"^\w([\w .:-]{0,62}\w)?$")]
_Texts = Annotated[list[Annotated[str, Field(min_length=1)]], Listed]


class Case(BaseModel, extra="forbid", frozen=True):
    id: Label
    input: JsonValue
    slices: Annotated[list[Label], Listed, Field(max_length=16)] = []
    abuse: StrictBool = False
    oracles: Declared = Declared()
    """Each key replaces the set's."""
    output_has: _Texts = []
    output_lacks: _Texts = []
    fixtures: list[Fixture] = []
    """Of a promoted case: those of its run, sub-agents and tool calls."""
    source_run_id: str | None = None

    @property
    def all_slices(self) -> list[str]:
        return list(dict.fromkeys([*self.slices, *([ABUSE] if self.abuse else [])]))


class ScenarioSet(BaseModel, extra="forbid", frozen=True):
    name: Label
    version: int | None = Field(None, description="Given by the server")
    oracles: Declared = Declared()
    cases: list[Case] = Field([], max_length=MAX_CASES)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return read_toml(path, cls)

    @property
    def digest(self) -> str:
        """Equal for two sets that ask the same."""
        return sha256(self.model_dump_json(exclude={"version"}).encode()).hexdigest()[:12]

    def oracles_for(self, case: Case) -> Oracles:
        return Oracles(**dict(self.oracles.under(case.oracles)))

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        for id, count in Counter(case.id for case in self.cases).items():
            if count > 1:
                raise ValueError(f"{count} cases have the id {id}")
        for case in self.cases:
            if not (case.output_has or case.output_lacks or self.oracles_for(case)):
                raise ValueError(f"case {case.id} has no oracle, so it would show nothing")
        return self
