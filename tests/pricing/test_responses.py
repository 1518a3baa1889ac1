"""Providers' responses give the right counts, as dictionaries and as objects."""

import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from hushtrace.pricing.responses import read_response
from hushtrace.producers import Producer

CHAT = {"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}}
RESPONSES = {"input_tokens": 30, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 20}}
ANTHROPIC = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 20}
BEDROCK = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 20}
GEMINI = {"prompt_token_count": 30, "candidates_token_count": 5, "cached_content_token_count": 20}

AT = "2025-11-06T12:00:00Z"
WHOLE = {"input_tokens": 30, "output_tokens": 5, "cache_read_tokens": 20}
DOUBTFUL = {176, 177, 179, 180, 190, 1366, 204, 211, 243, 245, 250, 992, 993}
ANTHROPIC_STREAM = [
    {"type": "message_start", "message": {"id": "r", "usage": ANTHROPIC | {"output_tokens": 1}}},
    {"type": "content_block_delta", "delta": {"text": "hi"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
]
METRICS = {"inputTokenCount": 10, "outputTokenCount": 5, "cacheReadInputTokenCount": 20}
DELTA, FINISH = {"choices": [{"delta": {}}]}, {"choices": [{"delta": {}, "finish_reason": "stop"}]}
STREAMS = {
    "chat": [DELTA, FINISH, {"choices": [], "usage": CHAT}],
    "running counts": [DELTA | {"usage": CHAT | {"completion_tokens": 2}}, FINISH | {"usage": CHAT}],
    "groq": [DELTA, FINISH | {"x_groq": {"usage": CHAT}}],
    "responses": [
        {"type": "response.created", "response": {"status": "in_progress", "usage": None}},
        {"type": "response.output_text.delta", "delta": "hi"},
        {"type": "response.completed", "response": {"status": "completed", "usage": RESPONSES}},
    ],
    "anthropic": ANTHROPIC_STREAM,
    "gemini": [
        {"candidates": [{}], "usage_metadata": GEMINI | {"candidates_token_count": 2}},
        {"candidates": [{"finish_reason": "STOP"}], "usage_metadata": GEMINI},
    ],
    "converse": [{"messageStop": {"stopReason": "end_turn"}}, {"metadata": {"usage": BEDROCK}}],
    "invoke": [{"chunk": {"bytes": json.dumps(event).encode()}} for event in ANTHROPIC_STREAM],
    "invoke metrics": [{"generation": "hi"}, {"amazon-bedrock-invocationMetrics": METRICS}],
}


def ledger(server, tenant, calls):
    """Send each call (model, provider, chunks) through the SDK, and return its ledger row by its key."""
    with Producer(**{name: getattr(server.settings, name) for name in ("url", "token", "key")}) as producer:
        for key, (model, provider, chunks) in calls.items():
            with (
                producer.run("r", tenant=tenant, run_id=f"{tenant}-{key}", at=AT) as run,
                run.model(model, provider=provider) as call,
            ):
                for chunk in chunks:
                    call.record(chunk)
        assert producer.flush(60)
    rows = server.sql(f"SELECT * FROM cost_ledger WHERE startsWith(run_id, '{tenant}-')")
    return {row["run_id"].removeprefix(f"{tenant}-"): row for row in rows}


@pytest.mark.parametrize("hook", [dict, lambda fields: SimpleNamespace(**fields)])
@pytest.mark.parametrize(
    "response",
    [
        {"id": "r", "choices": [{"finish_reason": "length"}], "usage": CHAT},
        {"id": "r", "status": "incomplete", "incomplete_details": {"reason": "length"}, "usage": RESPONSES},
        {"id": "r", "stop_reason": "length", "usage": ANTHROPIC},
        {"ResponseMetadata": {"RequestId": "r"}, "stopReason": "length", "usage": BEDROCK},
        {"response_id": "r", "candidates": [{"finish_reason": "length"}], "usage_metadata": GEMINI},
    ],
)
def test_every_api_reads_the_same(response, hook):
    facts, usage = read_response(json.loads(json.dumps(response), object_hook=hook))
    assert facts == {"response_id": "r", "stop_reason": "length"}
    assert usage == {"input_tokens": 30, "output_tokens": 5, "cache_read_tokens": 20}


@pytest.mark.parametrize("response", [None, "text", {"usage": None}, {"choices": []}])
def test_a_response_without_usage_gives_none(response):
    assert read_response(response) == ({}, {})


@pytest.mark.parametrize("api", STREAMS)
def test_a_stream_is_whole_only_with_its_final_usage(api):
    assert read_response(STREAMS[api])[1] == WHOLE
    assert "output_tokens" not in read_response(STREAMS[api][:-1])[1]


def test_invoke_model_is_read_from_its_headers():
    counts = {"input": "10", "output": "5", "cache-read-input": "20"}
    headers = {f"x-amzn-bedrock-{name}-token-count": count for name, count in counts.items()}
    assert read_response({"ResponseMetadata": {"HTTPHeaders": headers}})[1] == WHOLE


def test_a_second_response_takes_nothing_from_the_first():
    second = {"input_tokens": 3, "output_tokens": 1}
    assert read_response([{"usage": ANTHROPIC}, {"usage": second}])[1] == second


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"usageMetadata": {"promptTokenCount": 7}}, {"output_tokens": 0}),
        ({"usage": {"prompt_tokens": 7, "total_tokens": 7}}, {"output_tokens": 0}),
        ({"usage": CHAT | {"total_tokens": 44, "reasoning_tokens": 9}}, {"output_tokens": 14}),
        ({"usage": CHAT | {"total_tokens": 35, "reasoning_tokens": 3}}, {"output_tokens": 5}),
        ({"usage": CHAT | {"cost_in_usd_ticks": 1500}}, {"reported_cost_usd": Decimal("0.00000015")}),
        ({"usage": CHAT | {"cost": {"total_cost": 0.1}}}, {"reported_cost_usd": Decimal("0.1")}),
        ({"usage": CHAT, "service_tier": "flex"}, {"service_tier": "flex"}),
        ({"usage_metadata": GEMINI | {"traffic_type": "ON_DEMAND_FLEX"}}, {"service_tier": "flex"}),
        ({"usage": RESPONSES, "output": [{"type": "web_search_call"}] * 2}, {"units": {"web_searches": 2}}),
        (
            {"usage": ANTHROPIC | {"cache_creation": {"ephemeral_1h_input_tokens": 4}}},
            {"units": {"cache_write_1h_tokens": 4}},
        ),
    ],
)
def test_whatever_changes_the_price_is_read(response, expected):
    usage = read_response(response)[1]
    assert {name: usage.get(name) for name in expected} == expected


def test_tokens_are_charged_once_each_at_their_own_rate(server):
    def chat(given, made, cached=0):
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        return [{"usage": {"prompt_tokens": given, "completion_tokens": made} | details}]

    def gemini(**counts):
        return [{"usageMetadata": counts}]

    thinking = gemini(promptTokenCount=100, candidatesTokenCount=10, thoughtsTokenCount=500)
    rows = ledger(
        server,
        "faults",
        {
            "cached": ("gpt-4o", "openai", chat(17_903, 0, 17_817)),
            "thinking": ("gemini-2.5-pro", "google", thinking),
            "long": ("gemini-2.5-pro", "google", gemini(promptTokenCount=300_000)),
            "zeros": ("gpt-4o", "openai", chat(0, 0)),
            "silent": ("gpt-4o", "openai", STREAMS["chat"][:-1]),
            "cut": ("claude-sonnet-4-5", "anthropic", ANTHROPIC_STREAM[:-1]),
            "streamed": ("claude-sonnet-4-5", "anthropic", STREAMS["converse"]),
        },
    )
    millionths = {k: Decimal(r["cost_usd"]) * 10**6 for k, r in rows.items() if r["usage"] == "recorded"}
    assert millionths == {
        "cached": 86 * 2.5 + 17_817 * 1.25,
        "thinking": 100 * 1.25 + 510 * 10,
        "long": 300_000 * 2.5,
        "streamed": 10 * 3 + 6 + 5 * 15,
    }
    assert {key for key in rows if rows[key]["usage"] == "unavailable"} == {"zeros", "silent", "cut"}


def test_real_responses_give_the_expected_tokens_and_price(shared_data, server):
    rows = [json.loads(line) for line in (shared_data / "usage/usage.jsonl").read_text().splitlines()]
    priced = {row["id"]: row for row in rows if row["expected_price_usd"]}
    found = ledger(server, "real", {n: (r["model"], r["provider"], [r["body"]]) for n, r in priced.items()})
    names = {name: name for name in (*WHOLE, "cache_write_tokens")}
    names["reasoning_tokens"] = "output_reasoning_tokens"

    def costs(number, expected):
        cost = found[str(number)]["cost_usd"]
        return cost is not None and abs(Decimal(cost) - Decimal(expected)) <= Decimal("1e-9")

    def right(row):
        got, expected = found[str(row["id"])], row["expected_usage"]
        tokens = all(got[ours] == expected.get(theirs, 0) for ours, theirs in names.items())
        return tokens and got["usage"] == "recorded" and costs(row["id"], row["expected_price_usd"]["total"])

    sure = [row for number, row in priced.items() if number not in DOUBTFUL]
    wrong = [row["id"] for row in sure if not right(row)]
    assert len(sure) == 1256 and len(wrong) <= 6, wrong
    assert all(costs(n, priced[n]["provider_reported_cost"]) for n in (176, 177, 190, 1366))
    assert costs(179, "0.0003253")
    assert (found["243"]["input_tokens"], found["992"]["output_tokens"]) == (55_416, 74)
    assert (found["204"]["input_tokens"], found["204"]["cost_usd"]) == (4908, None)
