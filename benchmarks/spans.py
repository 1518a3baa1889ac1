"""Seeded OTLP spans with their content: interleaved runs of several models, with loops and retries."""

import json
import random
import time
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.traffic import MODELS, TOOLS

_WORDS = ("invoice", "refund", "the", "order", "was", "charged", "twice", "please", "check", "account")
Attributes = dict[str, Any]


class _Run:
    def __init__(self, rng: random.Random, start_ns: int) -> None:
        self.rng, self.now = rng, start_ns
        self.trace_id, self.root_id = rng.randbytes(16), rng.randbytes(8)
        self.model, self.provider = rng.choice(MODELS)
        self.shared = {
            "gen_ai.agent.name": rng.choice(["support", "billing", "research"]),
            "gen_ai.conversation.id": rng.randbytes(16).hex(),
        }

    def words(self, count: int) -> str:
        return " ".join(self.rng.choices(_WORDS, k=count))

    def messages(self, count: int) -> str:
        return json.dumps([{"role": "user", "parts": [{"type": "text", "content": self.words(40)}]}] * count)

    def span(self, operation: str, attributes: Attributes) -> Span:
        began = self.now
        self.now += round(self.rng.lognormvariate(5, 1) * 1e6)
        span = Span(
            trace_id=self.trace_id,
            span_id=self.rng.randbytes(8),
            parent_span_id=self.root_id,
            name=operation,
            start_time_unix_nano=began,
            end_time_unix_nano=self.now,
        )
        if "error.type" in attributes:
            span.status.code = Status.STATUS_CODE_ERROR
        for key, value in {"gen_ai.operation.name": operation, **self.shared, **attributes}.items():
            span.attributes.add(key=key, value={"int_value" if type(value) is int else "string_value": value})
        return span

    def chat(self, turn: int) -> Iterator[Span]:
        request = {
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.model,
            "gen_ai.system_instructions": self.words(60),
            "gen_ai.input.messages": self.messages(2 * turn + 1),
            "server.address": f"api.{self.provider}.example",
        }
        if self.rng.random() < 0.03:
            yield self.span("chat", request | {"error.type": "RateLimitError"})
        given = self.rng.randrange(200, 20_000)
        response = {
            "gen_ai.response.model": self.model,
            "gen_ai.response.id": f"resp_{self.rng.randbytes(16).hex()}",
            "gen_ai.usage.input_tokens": given,
            "gen_ai.usage.output_tokens": self.rng.randrange(10, 900),
            "gen_ai.usage.cache_read.input_tokens": self.rng.choice([0, given // 2]),
            "gen_ai.output.messages": self.messages(1),
        }
        yield self.span("chat", request | response)

    def tool(self) -> Attributes:
        arguments = {"account": self.rng.randrange(10**6), "query": self.words(5)}
        return {
            "gen_ai.tool.name": self.rng.choice(TOOLS),
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": json.dumps({"rows": [self.words(15), self.words(15)]}),
        }

    def spans(self) -> Iterator[Span]:
        """One to five model calls with a tool call between each two. The root ends last."""
        rng, began = self.rng, self.now
        stuck = self.tool() if rng.random() < 0.05 else None
        yield from self.chat(0)
        for turn in range(1, rng.randint(1, 5)):
            call_id = {"gen_ai.tool.call.id": f"call_{rng.randbytes(12).hex()}"}
            yield self.span("execute_tool", (stuck or self.tool()) | call_id)
            yield from self.chat(turn)
        answer = {"user.id": f"user-{rng.randrange(5000)}", "gen_ai.output.messages": self.messages(6)}
        root = self.span("invoke_agent", answer)
        root.span_id, root.parent_span_id, root.start_time_unix_nano = self.root_id, b"", began
        yield root


def interleaved_spans(seed: int = 1, open_runs: int = 50) -> Iterator[Span]:
    """Without end, as that many concurrent runs would finish them."""
    rng, clock = random.Random(seed), time.time_ns() - 3600 * 10**9
    runs: list[Iterator[Span]] = [iter(())] * open_runs
    while True:
        slot = rng.randrange(open_runs)
        if span := next(runs[slot], None):
            yield span
        else:
            clock += rng.randrange(10**7)
            runs[slot] = _Run(rng, clock).spans()
