"""The only exceptions that recording raises, each because the user asked for it."""

from typing import Any

from hushtrace.rules.budgets import Firing, plain


class RuleViolation(Exception):
    """An enforced rule stopped the run. Unless it is a check, every later step or call raises it again."""

    def __init__(self, firing: Firing) -> None:
        super().__init__(firing)
        self.firing = firing

    @property
    def stop_reason(self) -> str:
        return f"{self.firing.rule}_{self.firing.measure}"

    def __str__(self) -> str:
        rule, _, scope, measure, threshold, observed, _ = self.firing
        return f"{rule} reached ({scope}): {plain(observed)} of {plain(threshold)} {measure}"


class BudgetExceeded(RuleViolation):
    """A budget or a quota is used up."""


class LoopDetected(RuleViolation):
    """The run's tool calls make a loop."""

    evidence: dict[str, Any]
    """As in the finding."""

    @property
    def stop_reason(self) -> str:
        return "loop"

    def __str__(self) -> str:
        return f"loop detected: {self.evidence}"


class CheckFailed(RuleViolation):
    """An enforced check failed. The agent may catch this and try again; otherwise the run ends as `limit`."""

    @property
    def stop_reason(self) -> str:
        return "check_failed"

    def __str__(self) -> str:
        return f"the check {self.firing.rule} failed"


class ApprovalDenied(Exception):
    """A tool that needs approval did not get it, and did not run. The run may go on."""
