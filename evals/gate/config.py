"""The gate's TOML file. Its paths are relative to it, so the gate runs in its folder."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from hushtrace.evals.files import Strict
from hushtrace.evals.oracles.suite import Listed


def _named(path: Path) -> Path:
    if not path.name:
        raise ValueError("must name a file")
    return path


_File = Annotated[Path, AfterValidator(_named)]
_Paths = Annotated[tuple[Path, ...], Listed]
_Allowance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Scenarios(Strict):
    sets: _Paths = ()
    repeats: int = Field(default=5, ge=1, le=1000)
    timeout: float = Field(default=60, gt=0, le=86_400)
    false_alarms: float = Field(default=0.01, gt=0, le=0.5)
    """How often chance alone may fail some slice."""
    min_pass_rate: float = Field(default=0.5, ge=0, le=1)
    """What each slice needs for its release to become a baseline."""


class Replay(Strict):
    recordings: _Paths = ()
    models: bool = False


class Privacy(Strict):
    not_content: Annotated[tuple[str, ...], Listed] = ("role", "type")
    """Members of an input that hold no user's words, and so get no sentinel."""


class Cost(Strict):
    tolerance: _Allowance = 0.1
    latency_tolerance: _Allowance = 0.5
    latency_slack_ms: _Allowance = 250


class Judges(Strict):
    files: _Paths = ()
    calibrations: _File = Path("calibrations.json")


class Config(Strict):
    agent: str
    baseline: _File = Path("baseline.json")
    scenarios: Scenarios = Scenarios()
    replay: Replay = Replay()
    privacy: Privacy = Privacy()
    cost: Cost = Cost()
    judges: Judges = Judges()
