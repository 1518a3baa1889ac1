"""A run's events, read as attempts and logical calls. It needs none of the server's libraries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from hushtrace.schemas.times import micros

Event = dict[str, Any]
State = Literal["completed", "failed", "cancelled", "denied", "uncertain"]
TOOL_EVENTS = ("tool_call_requested", "policy_decision", "tool_call_completed")
MODEL_EVENTS = ("model_call_started", "model_call_completed")
_STATES: dict[str, State] = {"ok": "completed", "cancelled": "cancelled"}


def ended(event: Event) -> int:
    """When the event happened, in Unix microseconds; 0 if it does not say."""
    time = event.get("time") or None
    return micros(datetime.fromisoformat(time) if isinstance(time, str) else time)


def began(event: Event) -> int:
    return ended(event) - round(float(event.get("duration_ms") or 0) * 1000)


def status_of(ending: Event) -> str:
    return str(ending.get("status") or ("error" if ending.get("error_code") else "ok"))


def state_of(attempt: Event) -> State:
    if attempt["event"].endswith("_completed"):
        return _STATES.get(status_of(attempt), "failed")
    return "denied" if attempt.get("policy") == "deny" else "uncertain"


@dataclass(frozen=True)
class Call:
    """One logical call. Each attempt is its most telling event: its ending, else a denial, else its start."""

    attempts: tuple[Event, ...]

    @property
    def name(self) -> str:
        return str(self.attempts[-1].get("tool") or self.attempts[-1].get("model") or "")

    @property
    def run_id(self) -> str:
        return str(self.attempts[-1]["run_id"])

    @property
    def state(self) -> State:
        """Of the last attempt."""
        return state_of(self.attempts[-1])

    @property
    def executions(self) -> list[Event]:
        """The attempts that are known to have run, well or not."""
        return [attempt for attempt in self.attempts if state_of(attempt) not in ("denied", "uncertain")]

    @property
    def uncertain(self) -> bool:
        """An attempt was sent, and its outcome never recorded."""
        return any(state_of(attempt) == "uncertain" for attempt in self.attempts)


def attempts(events: Iterable[Event], kinds: tuple[str, ...]) -> list[Event]:
    """One event for each span of these kinds, by start. A start without a span is only a proposal."""
    spans: dict[object, Event] = {}
    for event in sorted((e for e in events if e["event"] in kinds), key=_rank):
        if event.get("span_id") or state_of(event) != "uncertain":
            spans[event["run_id"], event.get("span_id") or id(event)] = event
    return sorted(spans.values(), key=lambda event: (began(event), event.get("step") or 0))


def _rank(event: Event) -> int:
    return {"uncertain": 0, "denied": 1}.get(state_of(event), 2)


def calls(ordered: Iterable[Event]) -> list[Call]:
    """Attempts that share a `call_id` are one call, unless a first attempt follows a success."""
    found: list[list[Event]] = []
    latest: dict[object, list[Event]] = {}
    for attempt in ordered:
        key = attempt["run_id"], attempt.get("call_id") or id(attempt)
        earlier = latest.get(key)
        if not earlier or (state_of(earlier[-1]) == "completed" and (attempt.get("attempt") or 1) <= 1):
            found.append(earlier := [])
            latest[key] = earlier
        earlier.append(attempt)
    return [Call(tuple(group)) for group in found]


def distinct_answers(models: list[Event], events: Iterable[Event]) -> list[Event]:
    """Without the spans that only repeat another: a wrapper, or a second record of one response."""
    links = {e.get("span_id"): e.get("parent_span_id") for e in events if _is_link(e)}
    below: dict[object, list[Event]] = {}
    for attempt in models:
        parent = attempt.get("parent_span_id")
        for _ in links:
            if parent not in links:
                break
            parent = links[parent]
        if parent and parent != attempt.get("span_id"):
            below.setdefault(parent, []).append(attempt)
    answers: dict[object, Event] = {}
    for attempt in sorted(_unwrapped(models, below), key=lambda e: len(e.get("usage") or ())):
        response = attempt.get("response_id")
        # A short id may be a mere counter.
        tokens = _count(attempt, "input_tokens") if response and len(response) < 16 else 0
        answers[response or id(attempt), tokens] = attempt
    return sorted(answers.values(), key=began)


def _is_link(event: Event) -> bool:
    return event["event"] == "step_finished" and bool(event.get("incidental") and event.get("span_id"))


def _unwrapped(models: list[Event], below: dict[object, list[Event]]) -> Iterator[Event]:
    for outer in models:
        inner = below.get(outer.get("span_id"), [])
        own_answer = outer.get("response_id") and all(e.get("response_id") for e in inner)
        own_count = _count(outer, "output_tokens") != sum(_count(e, "output_tokens") for e in inner)
        if not inner or (own_answer and own_count):
            yield outer
        elif outer.get("usage") and not any(e.get("usage") for e in inner):
            answered = [e for e in inner if state_of(e) == "completed"]
            if len(answered) == 1:
                answered[0]["usage"] = outer["usage"]
            elif not answered:
                yield outer


def _count(attempt: Event, name: str) -> int:
    return int((attempt.get("usage") or {}).get(name) or 0)
