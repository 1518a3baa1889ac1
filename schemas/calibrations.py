"""How well a judge agreed with people, and whether that lets it gate a release."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from hushtrace.schemas.fields import MAX_NAME

JUDGE_PROFILE = "hushtrace-judge"
"""The profile of the runs in which judges record their own calls."""
THIN = 30
"""With fewer items, an interval around 80% is wider than 28 points."""

Standing = Literal["calibrated", "below_bar", "changed", "uncalibrated"]
"""Only `calibrated` may gate. `changed`: only other versions of the judge were calibrated."""
Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Measured(BaseModel):
    slice: dict[str, str]
    n: int = Field(ge=0)
    agreement: float | None = Field(ge=0, le=1)
    kappa: float | None = Field(allow_inf_nan=False)


class Bar(BaseModel):
    """What every slice must reach."""

    agreement: float = Field(default=0.8, ge=0, le=1)
    kappa: float = Field(default=0.6, ge=-1, le=1)
    items: int = Field(default=THIN, ge=1)

    def shortfall(self, found: Measured) -> str:
        """Why the slice is below the bar, or empty text if it is not."""
        if found.n < self.items or found.agreement is None:
            return f"{found.n} items, fewer than {self.items}"
        if found.agreement < self.agreement:
            return f"agreement {found.agreement:.3f}, below {self.agreement}"
        if found.kappa is None:
            return "kappa is undefined, as every label is the same"
        return f"kappa {found.kappa:.3f}, below {self.kappa}" if round(found.kappa, 12) < self.kappa else ""


class Calibration(BaseModel):
    name: str = Field(min_length=1, max_length=MAX_NAME, description="The rubric")
    fingerprint: Fingerprint
    bar: Bar = Bar()
    slices: list[Measured] = Field(min_length=1)
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


def standing(name: str, fingerprint: str, calibrations: Iterable[Calibration]) -> Standing:
    """The latest calibration of this version of the judge decides."""
    named = [found for found in calibrations if found.name == name]
    own = [found for found in named if found.fingerprint == fingerprint]
    if not own:
        return "changed" if named else "uncalibrated"
    latest = max(own, key=lambda found: found.time)
    return "below_bar" if any(map(latest.bar.shortfall, latest.slices)) else "calibrated"
