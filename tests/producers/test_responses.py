"""Providers' responses give the right counts, as dictionaries and as objects."""

import json
from types import SimpleNamespace

import pytest

from hushtrace.pricing.responses import read_response

CHAT = {"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}}
RESPONSES = {"input_tokens": 30, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 20}}
ANTHROPIC = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 20}
BEDROCK = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 20}
GEMINI = {"prompt_token_count": 30, "candidates_token_count": 5, "cached_content_token_count": 20}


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


def test_real_responses_give_the_expected_tokens(shared_data):
    rows = [json.loads(line) for line in (shared_data / "usage/usage.jsonl").read_text().splitlines()]
    priced = [
        row for row in rows if row["api"] != "cohere" and (row["expected_price_usd"] or not row["model"])
    ]
    names = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
    wrong = [
        row["id"]
        for row in priced
        if any(read_response(row["body"])[1].get(n, 0) != row["expected_usage"].get(n, 0) for n in names)
    ]
    assert len(priced) > 1400 and wrong == []
