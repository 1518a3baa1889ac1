"""Watch one run's tool calls for a loop, with the pipeline's own detector and in bounded memory."""

from decimal import Decimal
from typing import TYPE_CHECKING

from hushtrace.producers.violations import LoopDetected
from hushtrace.rules.budgets import Firing
from hushtrace.rules.loops import LoopDetector, action

if TYPE_CHECKING:
    from hushtrace.producers.calls import ToolCall

REMEMBERED_CALLS = 500
"""At least this many of the latest calls, and at most twice as many."""


class LoopWatch:
    """Callers must take turns."""

    def __init__(self) -> None:
        self._detector = LoopDetector()

    def add(self, call: "ToolCall", denied: bool, declared_polling: bool) -> None:
        facts = (call._fields or {}) | (call._outcome or {})
        taken = action(
            call.step_number or 0,
            int((call._ended + (call._clock or 0)) * 1e6),
            call.span_id,
            call.name,
            call._argument_digest or "",
            call._result_digest or "",
            facts.get("status", "ok") != "ok",
            denied,
            declared_polling or bool(facts.get("polling")),
            call._state_version,
            int((call._began + (call._clock or 0)) * 1e6),
            call.ordinal,
            facts.get("turn"),
        )
        kept = []
        if len(self._detector.actions) >= 2 * REMEMBERED_CALLS:
            kept, self._detector = self._detector.actions[REMEMBERED_CALLS:], LoopDetector()
        self._detector.add([*kept, taken])

    def violation(self) -> LoopDetected | None:
        if not self._detector.loops:
            return None
        evidence = self._detector.evidence(self._detector.loops[-1])
        repeats = Decimal(evidence["repeats"])
        stop = LoopDetected(Firing("loop", "enforce", "run", "repeats", repeats, repeats))
        stop.evidence = evidence
        return stop
