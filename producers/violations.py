"""The only exceptions that recording raises, each because the user asked for it."""

from hushtrace.rules.budgets import Firing, plain


class RuleViolation(Exception):
    """A rule in `enforce` mode stopped the run. Every later step or call of the run raises it again."""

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


class ApprovalDenied(Exception):
    """A tool that needs approval did not get it, and did not run. The run may go on."""
