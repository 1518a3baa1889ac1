"""Seeded, varied agent traffic: interleaved runs of many tenants and models, with loops and retries."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

MODELS = [
    ("gpt-4o-mini", "openai"),
    ("gpt-4.1", "openai"),
    ("claude-sonnet-4-5", "anthropic"),
    ("claude-haiku-4-5", "anthropic"),
    ("gemini-2.5-pro", "google"),
    ("in-house-7b", "private"),
]
TOOLS = [
    f"{noun}.{verb}" for noun in ("invoice", "order", "ticket", "doc") for verb in ("list", "get", "update")
]
Event = dict[str, Any]


class _Run:
    def __init__(self, rng: random.Random, start: datetime) -> None:
        self.rng, self.now = rng, start
        self.root = self.hex(16)
        self.fields = {
            "schema_version": 3,
            "run_id": f"run_{int(start.timestamp() * 1000):012x}{self.hex(14)}",
            "trace_id": self.hex(32),
            "tenant_hash": f"t:{rng.randrange(40):016x}",
            "subject_hash": f"s:00aa11:{self.hex(24)}",
            "request_id": f"req_{self.hex(12)}",
            "profile": rng.choice(["support", "billing", "research"]),
            "release": rng.choice(["1.4.0", "1.5.0"]),
        }

    def hex(self, digits: int) -> str:
        return f"{self.rng.getrandbits(4 * digits):0{digits}x}"

    def digest(self) -> str:
        return f"d:00aa11:{self.hex(16)}"

    def event(self, kind: str, span: str, mark: str, **fields: Any) -> Event:
        time = self.now.isoformat().replace("+00:00", "Z")
        return {
            "event": kind,
            **self.fields,
            "event_id": f"{span}.{mark}",
            "span_id": span,
            "time": time,
            **fields,
        }

    def span(self, kinds: tuple[str, str], both: Event, ending: Event) -> Iterator[Event]:
        span, duration = self.hex(16), round(self.rng.lognormvariate(5, 1), 3)
        yield self.event(kinds[0], span, "s", parent_span_id=self.root, **both)
        self.now += timedelta(milliseconds=duration)
        yield self.event(
            kinds[1], span, "e", parent_span_id=self.root, duration_ms=duration, **both, **ending
        )

    def model(self, step: int, model: tuple[str, str]) -> Iterator[Event]:
        rng, kinds = self.rng, ("model_call_started", "model_call_completed")
        call = {"model": model[0], "provider": model[1], "step": step, "ordinal": 0, "call_id": self.hex(16)}
        if rng.random() < 0.03:
            yield from self.span(kinds, call, {"status": "error", "error_code": "RateLimitError"})
            call["attempt"] = 2
        ending: Event = {"status": "ok", "stop_reason": "tool_use", "response_id": f"chatcmpl-{self.hex(24)}"}
        if rng.random() < 0.97:
            given = rng.randrange(200, 20_000)
            cached = rng.choice([0, given // 2])
            ending["usage"] = {
                "input_tokens": given,
                "output_tokens": rng.randrange(10, 900),
                "cache_read_tokens": cached,
            }
        yield from self.span(kinds, call, ending)

    def events(self) -> Iterator[Event]:
        rng, began = self.rng, self.now
        yield self.event("run_started", self.root, "s", name="agent")
        model, stuck = rng.choice(MODELS), rng.random() < 0.05
        tool, arguments, result = rng.choice(TOOLS), self.digest(), self.digest()
        for step in range(1, rng.randrange(3, 12)):
            yield from self.model(step, model)
            if not stuck:
                tool, arguments, result = rng.choice(TOOLS), self.digest(), self.digest()
            call = {
                "tool": tool,
                "argument_digest": arguments,
                "step": step,
                "ordinal": 1,
                "call_id": self.hex(16),
            }
            failure = {"status": "error", "error_code": "TimeoutError"}
            ending = failure if rng.random() < 0.04 else {"status": "ok", "result_digest": result}
            yield from self.span(("tool_call_requested", "tool_call_completed"), call, ending)
        duration = (self.now - began) / timedelta(milliseconds=1)
        status = "limit" if stuck else "ok"
        yield self.event("run_finished", self.root, "e", name="agent", status=status, duration_ms=duration)


def traffic(count: int, seed: int = 1, open_runs: int = 200) -> Iterator[Event]:
    """`count` events, as that many concurrent runs would send them."""
    rng, clock = random.Random(seed), datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    runs: list[Iterator[Event]] = [iter(())] * open_runs
    while count:
        slot = rng.randrange(open_runs)
        if event := next(runs[slot], None):
            count -= 1
            yield event
        else:
            clock += timedelta(milliseconds=5)
            runs[slot] = _Run(rng, clock - timedelta(hours=2)).events()
