"""What the gate concludes. Verdicts follow from reasons, so none can be given without one."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import BaseModel, computed_field

Kind = Literal["contract", "scenarios", "replay", "abuse", "privacy", "cost"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Verdict = Literal["pass", "fail", "missing"]


class Reason(BaseModel):
    verdict: Verdict
    text: str
    """Made of the gate's own words, figures, and names from the user's files."""
    detail: str = ""
    """May quote names that the agent recorded, so it is kept only when the privacy check passed."""

    def __str__(self) -> str:
        return f"{self.text}: {self.detail}" if self.detail else self.text


class Evidence(BaseModel):
    name: str
    reasons: list[Reason]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return _worst(reason.verdict for reason in self.reasons)

    @classmethod
    def of(cls, name: str, faults: Iterable[Reason], otherwise: str) -> "Evidence":
        """Evidence with these faults, failures first, or else a pass that says what was checked."""
        distinct = {(fault.verdict, str(fault)): fault for fault in faults}
        reasons = sorted(distinct.values(), key=lambda fault: fault.verdict != "fail")
        return cls(name=name, reasons=reasons or [Reason(verdict="pass", text=otherwise)])


class Judged(Evidence):
    gates: bool
    """A judge that may not gate reads as missing, which holds nothing back."""


class Report(BaseModel):
    evidence: list[Evidence]
    judges: list[Judged] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        gating = (judge for judge in self.judges if judge.gates)
        return _worst(evidence.verdict for evidence in (*self.evidence, *gating))


def fail(text: str, detail: str = "") -> Reason:
    return Reason(verdict="fail", text=text, detail=detail)


def missing(text: str, detail: str = "") -> Reason:
    return Reason(verdict="missing", text=text, detail=detail)


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "fail" if "fail" in found else "pass" if found == {"pass"} else "missing"
