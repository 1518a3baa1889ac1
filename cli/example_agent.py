"""The demo's support agent. The SDK is real; the model, the tools and the clock are scripted."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from random import Random
from typing import TypeVar

from hushtrace.producers import ModelCall, Producer, Run, Step, ToolCall

TENANTS = ("acme", "globex", "initech")
TICKETS = 30
_AnySpan = TypeVar("_AnySpan", Run, Step, ModelCall, ToolCall)


def record_week(producer: Producer) -> None:
    """Answer a week of tickets. Release 1.5.0 comes out half way, with a dearer model and a loop."""
    random = Random(7)
    start = datetime.now(UTC) - timedelta(days=6)
    for number in range(TICKETS):
        agent = _Agent(random, start + timedelta(hours=4.8 * number), upgraded=number >= TICKETS // 2)
        plot = {23: "outage", 25: "no usage", 27: "loop"}.get(
            number, "refund" if number % 4 == 1 else "invoice"
        )
        run = producer.run(
            "support",
            run_id=f"ticket-{1001 + number}",
            tenant=TENANTS[number % len(TENANTS)],
            subject=f"user-{number % 7}",
            release="1.5.0" if agent.upgraded else "1.4.0",
            at=agent.now,
        )
        with suppress(ConnectionError), agent.timed(run):
            agent.answer(run, plot)


class _Agent:
    def __init__(self, random: Random, now: datetime, upgraded: bool) -> None:
        self.random, self.now, self.upgraded = random, now, upgraded

    def answer(self, run: Run, plot: str) -> None:
        with self.timed(run.step("route", "triage", at=self.now)) as step:
            self.ask(run, "gpt-4o-mini")
            step.record(label="refund" if plot == "refund" else "billing")
        if plot == "loop":
            for _ in range(5):
                self.ask(run, "gpt-4o")
                self.use(run, "kb.search", {"query": "invoice address"}, [])
            run.stop("max_steps", "limit")
            return
        if plot == "outage":
            with self.timed(run.tool("invoice.list", {"page": 1}, at=self.now), 5000):
                raise ConnectionError("billing is down")
        self.use(run, "invoice.list", {"page": 1}, [{"invoice": self.random.randrange(9999)}])
        if plot == "refund":
            with self.timed(run.subagent("refunds", run_id=f"{run.run_id}-refund", at=self.now)) as helper:
                self.refund(helper)
        with self.timed(run.step("generate", "reply", at=self.now)):
            self.ask(run, "gpt-4o" if self.upgraded else "gpt-4o-mini", with_usage=plot != "no usage")

    def refund(self, run: Run) -> None:
        self.ask(run, "claude-haiku-4-5", "anthropic")
        order = {"amount": self.random.randrange(10, 90)}
        with self.timed(run.tool("refund.create", order, at=self.now), 2000) as call:
            call.fail("timeout")
        self.use(run, "refund.create", order, {"refunded": True}, attempt=2)

    def ask(self, run: Run, model: str, provider: str = "openai", with_usage: bool = True) -> None:
        read, written = self.random.randrange(600, 2400), self.random.randrange(40, 260)
        with self.timed(run.model(model, provider=provider, at=self.now), 300 + 6 * written) as call:
            if with_usage:
                call.usage(input_tokens=read, output_tokens=written, cache_read_tokens=1024 * (read > 1500))

    def use(self, run: Run, tool: str, arguments: object, result: object, attempt: int = 1) -> None:
        with self.timed(
            run.tool(tool, arguments, attempt=attempt, at=self.now), self.random.randrange(30, 250)
        ) as call:
            call.result(result)

    @contextmanager
    def timed(self, span: _AnySpan, milliseconds: int = 2) -> Iterator[_AnySpan]:
        """Enter a span that lasts as long as its contents, and this much more, on the simulated clock."""
        began = self.now
        with span:
            try:
                yield span
            finally:
                self.now += timedelta(milliseconds=milliseconds)
                span.took((self.now - began) / timedelta(milliseconds=1))
