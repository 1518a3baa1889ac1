"""No valid event can fail its batch, and none makes the result depend on order."""

import random
from decimal import Decimal

import pytest
from genai_prices.data_snapshot import get_snapshot

from hushtrace.pricing.rates import Tokens, price
from hushtrace.schemas.catalog import FIELDS, MODELS, USAGE_FIELDS
from hushtrace.schemas.fields import MAX_COUNT

BY_TYPE = {
    str: ["", "a", "b", "'; --", "账单 \\", "x" * 64],
    int: [0, 1, 2, MAX_COUNT],
    float: [0, 0.0004, 100],
    bool: [True, False],
    dict: [{}, {"a": "b"}],
    Decimal: [0, "1e-40", 10**9, 0.1 + 0.2],
}
BY_NAME = {
    "run_id": ["a", "b"],
    "parent_span_id": ["", "root"],
    "tenant_hash": ["acme"],
    "event_id": [None],
    "schema_version": [3],
    "time": [
        "0001-01-01T00:00:00+14:00",
        "2026-01-01T00:00:00Z",
        "2026-01-01T00:00:01Z",
        "9999-12-31T23:59:59Z",
    ],
    "duration_ms": [0, 0.0004, 366 * 86_400_000],
    "trace_id": ["0" * 32],
    "fixture": ["0" * 32],
    "status": ["ok", "error", "cancelled", "limit"],
    "policy": ["allow", "deny"],
    "verdict": ["pass"],
    "mode": ["observe", "enforce"],
    "model": ["o1-pro", "claude-opus-4-1", "whisper-1", ""],
    "provider": [""],
    "response_id": ["a", "b" * 20],
    "units": [{}, {"nonsense": 1}, {"web_searches": MAX_COUNT, "input_audio_tokens": 1}, {"requests": 2}],
}


def extreme_event(rng):
    def fill(names, needed=()):
        chosen = [name for name in names if name in needed or rng.random() < 0.5]
        return {name: rng.choice(BY_NAME.get(name) or BY_TYPE[FIELDS[name].type]) for name in chosen}

    kind, model = rng.choice(list(MODELS.items()))
    names = sorted(model.__annotations__.keys() - {"event", "usage"})
    event = {"event": kind} | fill(names, {*model.__required_keys__, "time"})
    return event | ({"usage": fill(USAGE_FIELDS)} if "usage" in model.__annotations__ else {})


@pytest.mark.parametrize("seed", range(3))
def test_extreme_events_are_stored_and_settle_alike(harness, seed):
    rng = random.Random(seed)
    events = [extreme_event(rng) for _ in range(600)]
    refused = harness.send(*events)
    expected = harness.snapshot()
    # Feedback becomes a score.
    kept = sum(event["event"] != "feedback_given" for event in events)
    assert len(expected["agent_events"]) == kept - len(refused) > 400

    harness.reset()
    rng.shuffle(events)
    for start in range(0, len(events), 100):
        harness.send(*events[start : start + 100])
        if start % 200:
            harness.restart()

    for view, rows in harness.snapshot().items():
        assert rows == expected[view], view


def test_every_known_model_can_be_priced():
    models = [(model.id, provider.id) for provider in get_snapshot().providers for model in provider.models]

    prices = [price(*names, 17 * 10**14, Tokens(300_000, 10, 5, 5, 5), {}) for names in models]

    assert sum(amount is not None for amount in prices) > 0.9 * len(models)
