from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from hypothesis import given, settings
from hypothesis import strategies as st

from hushtrace.pricing.rates import Tokens, price

SAMPLE = {
    "event": "tool_call_completed", "schema_version": 3, "run_id": "run_7f3a", "request_id": "req_21c9",
    "trace_id": "4bf92f3577b34da6a3ce929d0e0e4736", "step": 4, "tenant_hash": "h:9f2c41d07be35a68",
    "subject_hash": "h:1c77e0a94d52b3f6", "tool": "invoice.list", "tool_version": "2026-06-1",
    "argument_digest": "sha256:5d41402abc4b2a76b9719d911017c592", "policy": "allow", "state_version": 12,
    "duration_ms": 184, "result_class": "bounded_page", "error_code": None,
    "usage": {
        "input_tokens": 812, "output_tokens": 164, "estimated_cost_usd": 0.0019,
        "price_table_version": "2026-06-01",
    },
}  # fmt: skip


def call(span, **fields):
    base = {
        "event": "model_call_completed",
        "run_id": "r",
        "time": "2026-01-01T00:00:00Z",
        "provider": "openai",
    }
    return base | {"span_id": span, "model": "gpt-4o-mini"} | fields


def test_the_sample_event_sent_twice_is_one_estimated_tool_charge(harness):
    assert harness.send(SAMPLE) == harness.send(SAMPLE) == []

    charge = harness.one("SELECT * FROM cost_ledger")
    assert (charge["tool_charge"], charge["provider_charge"]) == (Decimal("0.0019"), 0)
    assert (charge["estimated"], charge["price_table_version"]) == (True, "2026-06-01")
    run = harness.one("SELECT * FROM agent_runs")
    assert (run["model_calls"], run["tool_calls"], run["status"]) == (0, 1, "running")
    event = harness.one("SELECT * FROM agent_events")
    assert (event["tenant_hash"], event["subject_hash"]) == (SAMPLE["tenant_hash"], SAMPLE["subject_hash"])
    assert event["argument_digest"].startswith("d:")


def test_unknown_is_not_zero(harness):
    harness.send(
        call("priced", usage={"input_tokens": 1000, "output_tokens": 100}),
        call("silent"),
        call("zeros", usage={"input_tokens": 0, "output_tokens": 0}),
        call("private", model="in-house", usage={"input_tokens": 5, "output_tokens": 1}),
        call("cached", usage={"reported_cost_usd": 0}),
    )

    costs = {row["span_id"]: row["cost_usd"] for row in harness.query("SELECT * FROM cost_ledger")}
    assert costs == {
        "priced": Decimal("0.00021"),
        "silent": None,
        "zeros": None,
        "private": None,
        "cached": 0,
    }
    run = harness.one("SELECT * FROM agent_runs")
    assert (run["calls_without_usage"], run["unpriced_calls"], run["usage_complete"]) == (2, 1, False)


def test_half_of_the_usage_is_counted_but_leaves_the_total_incomplete(harness):
    harness.send(call("a", usage={"output_tokens": 50}))

    run = harness.one("SELECT cost_usd, usage_complete FROM agent_runs")
    assert run == {"cost_usd": Decimal("0.00003"), "usage_complete": False}


def test_spans_of_one_response_are_charged_once_even_from_two_runs(harness):
    usage = {"input_tokens": 10, "output_tokens": 5}
    plain = call("a", response_id="msg_0123456789abcdef", usage=usage)
    detailed = plain | {"run_id": "other", "usage": usage | {"reasoning_tokens": 2}}
    for order in ([plain, detailed], [detailed, plain]):
        harness.reset()
        for event in order:
            harness.send(event)
        assert harness.one("SELECT run_id FROM cost_ledger") == {"run_id": "other"}


def test_a_run_opened_again_for_a_further_turn_makes_no_retries(harness):
    later = "2026-01-01T00:01:00Z"
    harness.send(call("a", call_id="c"), call("b", call_id="c", time=later))

    assert harness.one("SELECT model_calls, retries FROM agent_runs") == {"model_calls": 2, "retries": 0}
    assert len(harness.query("SELECT * FROM agent_model_calls")) == 2


def test_redelivery_keeps_the_stored_price(harness, monkeypatch):
    event = call("a", usage={"input_tokens": 1000})
    harness.send(event)
    before = harness.snapshot()

    monkeypatch.setattr("hushtrace.pricing.rates.price", lambda *_: Decimal(7))
    monkeypatch.setattr("hushtrace.pricing.rates.TABLE_VERSION", "newer")
    harness.restart()
    harness.send(event)

    assert harness.snapshot() == before


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["gpt-4o-mini", "o3", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"]),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.lists(st.integers(0, 150_000), min_size=5, max_size=5),
)
def test_prices_equal_those_of_genai_prices(model, at, counts):
    fresh, answer, read, written, reasoned = counts
    tokens = Tokens(fresh + read + written, answer + reasoned, read, written, reasoned)

    expected = genai_prices.calc_price(tokens.usage({}), model, genai_request_timestamp=at).total_price

    assert price(model, "", int(at.timestamp()) * 10**6, tokens, {}) == expected
