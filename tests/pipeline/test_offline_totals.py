"""Oracles add up a run that no server has seen. They must come to what the ledger would."""

import pytest

from hushtrace.evals.trace import Trace
from tests.pipeline.test_ledger import call
from tests.pipeline.test_wrappers import CASES as NESTED

USAGE = {"input_tokens": 1000, "output_tokens": 100}
STARTED = {"event": "model_call_started"}
TOOL = {"event": "tool_call_completed", "run_id": "r", "span_id": "t", "tool": "search"}
CASES = {name: events for name, (events, _, _) in NESTED.items()} | {
    "cached": [call("a", usage=USAGE | {"cache_read_tokens": 600})],
    "no usage": [call("a")],
    "zeros": [call("a", usage={"input_tokens": 0, "output_tokens": 0})],
    "half of the usage": [call("a", usage={"output_tokens": 50})],
    "an embedding": [call("a", model="text-embedding-3-small", usage={"input_tokens": 50})],
    "no price": [call("a", model="in-house", usage=USAGE)],
    "estimated": [call("a", model="in-house", usage=USAGE | {"estimated_cost_usd": 0.5})],
    "reported": [call("a", usage=USAGE | {"reported_cost_usd": 0.25})],
    "reported as free": [call("a", usage={"reported_cost_usd": 0})],
    "refused": [call("a", error_code="RateLimitError")],
    "timed out": [call("a", error_code="timeout")],
    "never ended": [call("a") | STARTED],
    "started and ended": [call("a") | STARTED, call("a", usage=USAGE)],
    "retried": [
        call("a", call_id="c", usage=USAGE, status="error"),
        call("b", call_id="c", attempt=2, usage=USAGE),
    ],
    "a free tool": [TOOL],
    "a paid tool": [TOOL | {"usage": {"estimated_cost_usd": 0.002}}],
}
TOTALS = "input_tokens + output_tokens AS tokens, cost_usd, calls_without_usage, unpriced_calls, model_calls"


@pytest.fixture(scope="module")
def stored(session_harness):
    session_harness.reset()
    events = [event | {"run_id": f"case{n}"} for n, case in enumerate(CASES.values()) for event in case]
    assert session_harness.send(*events) == []
    rows = {
        row.pop("run_id"): row for row in session_harness.query(f"SELECT run_id, {TOTALS} FROM agent_runs")
    }
    return {name: rows[f"case{n}"] for n, name in enumerate(CASES)}


@pytest.mark.parametrize("case", CASES)
def test_a_trace_adds_up_as_the_pipeline_does(stored, case):
    trace = Trace.of(CASES[case])
    assert trace.spent._asdict() | {"model_calls": len(trace.model_calls)} == stored[case]
