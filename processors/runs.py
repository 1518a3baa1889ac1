"""Fold a run's events into its summary, ledger rows and findings.

The result depends on the set of events alone: every choice is a minimum, a maximum or a count of
distinct things. The work for a batch depends on that batch, not on the length of the run.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from hushtrace.processors.calls import Calls
from hushtrace.processors.findings import Finding, Findings
from hushtrace.processors.ledger import Charge, Ledger
from hushtrace.schemas.events import RUN_FIELDS

_NO_FACTS = ((False, ""),) * (len(RUN_FIELDS) + 1)
_NEVER = 2**62


class Summary(NamedTuple):
    tenant_hash: str
    run_id: str
    version: int
    name: str
    subject_hash: str
    trace_id: str
    request_id: str
    conversation_id: str
    parent_run_id: str
    profile: str
    release: str
    prompt_version: str
    toolset_version: str
    model_version: str
    started_at: int
    last_event_at: int
    received_at: int
    status: str
    error_code: str
    stop_reason: str
    steps: int
    tool_calls: int
    failed_tool_calls: int
    retries: int
    open_calls: int
    model_calls: int
    calls_without_usage: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: Decimal
    loop: bool
    missing_spans: int
    dropped_events: int
    dropped_usage: int
    dropped_fields: int


class Run:
    def __init__(self, tenant_hash: str, run_id: str, identity: Callable[[bytes], str]) -> None:
        self.key = (tenant_hash, run_id)
        self.events: set[str] = set()
        self.ledger = Ledger(tenant_hash, run_id, identity)
        self.findings = Findings(tenant_hash, run_id)
        self._calls = Calls()
        self._facts: tuple[tuple[bool, str], ...] = _NO_FACTS
        self._last_given: tuple[Any, ...] = ()
        self._ending = (0, "", "", "", "")
        self._started, self._last, self._received, self._first_loss = _NEVER, 0, 0, _NEVER
        self._steps: set[int | str] = set()
        self._spans: set[str | None] = {None, ""}
        self._parents: set[str | None] = set()
        self._dropped_events = self._dropped_usage = self._dropped_fields = 0

    @property
    def finished(self) -> bool:
        return bool(self._ending[2])

    def add(self, event: Mapping[str, Any], time: int, received: int) -> bool:
        """Take one event, with its times in Unix microseconds. False if the run has it already."""
        if (id := event["event_id"]) in self.events:
            return False
        self.events.add(id)
        get, kind = event.get, event["event"]
        if time > self._last:
            self._last = time
        if (start := time - int((get("duration_ms") or 0) * 1000)) < self._started:
            self._started = start
        if received > self._received:
            self._received = received
        self._dropped_fields += get("dropped_fields") or 0
        self._spans.add(get("span_id"))
        if kind in ("run_started", "run_finished"):
            self._add_boundary(event, time)
            return True
        self._parents.add(get("parent_span_id"))
        if (given := tuple(map(get, RUN_FIELDS))) != self._last_given:
            self._last_given = given
            self._learn((None, *given), False)
        if (step := get("step")) is not None:
            self._steps.add(step)
        if kind == "tool_call_completed":
            self._calls.add(event, time, True)
            self.findings.add(event, time)
        elif kind in ("tool_call_requested", "policy_decision"):
            self._calls.add(event, time, True)
        elif kind in ("model_call_started", "model_call_completed"):
            self._calls.add(event, time, False)
        elif kind == "step_finished" and step is None:
            self._steps.add(get("span_id") or id)
        elif kind == "events_dropped":
            self._dropped_events += event["dropped_events"]
            self._dropped_usage += get("dropped_usage") or 0
            self._first_loss = min(self._first_loss, time)
        return True

    def _add_boundary(self, event: Mapping[str, Any], time: int) -> None:
        get = event.get
        self._learn((get("name"), *map(get, RUN_FIELDS)), True)
        if status := get("status"):
            ending = (time, event["event_id"], status, get("error_code") or "", get("stop_reason") or "")
            self._ending = max(self._ending, ending)

    def _learn(self, given: tuple[Any, ...], first_hand: bool) -> None:
        """What the run says of itself wins over what its spans say of it."""
        self._facts = tuple(
            [
                (first_hand, value) if value and (first_hand, value) > known else known
                for value, known in zip(given, self._facts, strict=True)
            ]
        )

    def settle(self) -> tuple[Summary, list[Charge], list[Finding]]:
        """The summary, and the ledger rows and findings that have changed since the last call."""
        version, ledger = len(self.events), self.ledger
        charges, findings = ledger.settle(self._calls.settle(), version), self.findings.settle(version)
        if self._dropped_usage:
            charges += ledger.lost(self._dropped_usage, self._first_loss, version)
        self._parents = self._parents - self._spans
        facts = [value for _, value in self._facts]
        times = (self._started, self._last, self._received)
        usage = (ledger.calls_without_usage, ledger.unpriced_calls, ledger.input_tokens, ledger.output_tokens)
        work = (len(self._steps), *self._calls.counts(), ledger.model_calls, *usage, ledger.cost_usd)
        gaps = (len(self._parents), self._dropped_events, self._dropped_usage, self._dropped_fields)
        row = (*self.key, version, *facts, *times, *self._ending[2:], *work, self.findings.loop, *gaps)
        return Summary._make(row), charges, findings
