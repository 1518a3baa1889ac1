"""Results depend on the set of events only."""

import random

import pytest

from benchmarks.traffic import traffic
from hushtrace.sinks.store import StoreUnavailable
from tests.pipeline.harness import lines


def events_of(seed):
    """Varied runs, some unfinished, and a looping one with an attempt whose outcome never came."""
    events = list(traffic(150, seed, open_runs=4))
    base = {"run_id": "stuck", "time": "2026-05-31T23:59:59Z", "call_id": "c"}
    events += [
        {**base, "event": "model_call_started", "span_id": "a", "model": "gpt-4o"},
        {**base, "event": "model_call_started", "span_id": "b", "model": "gpt-4o", "attempt": 2},
        {**base, "event": "model_call_completed", "span_id": "b", "model": "gpt-4o", "attempt": 2}
        | {"response_id": "resp_0123456789abcdef", "usage": {"input_tokens": 9, "output_tokens": 1}},
        {
            "run_id": "stuck",
            "time": base["time"],
            "event": "events_dropped",
            "dropped_events": 2,
            "dropped_usage": 1,
        },
    ]
    call = {"event": "tool_call_completed", "run_id": "stuck", "time": "2026-06-01T00:00:01Z", "tool": "t"}
    return events + [{**call, "step": step, "argument_digest": x} for step, x in enumerate("abacaaaadaea", 1)]


@pytest.fixture(scope="module")
def undisturbed(session_harness):
    """Events, and the rows that they give in one batch."""
    events = events_of(9)
    session_harness.reset()
    session_harness.send(*events)
    return events, session_harness.snapshot()


@pytest.mark.parametrize("seed", range(5))
def test_any_order_duplication_split_and_restart_gives_the_same_rows(harness, seed):
    rng, events = random.Random(seed), events_of(seed)
    harness.send(*events)
    expected = harness.snapshot()
    assert expected["findings"] and expected["cost_ledger"]

    harness.reset()
    events += rng.choices(events, k=60)
    rng.shuffle(events)
    while events:
        size = rng.choice([1, 5, 30, 60])
        harness.send(*events[:size])
        del events[:size]
        if rng.random() < 0.3:
            harness.restart()

    assert harness.snapshot() == expected


@pytest.mark.parametrize("table", ["event_rows", "run_rows", "ledger_rows", "finding_rows"])
def test_a_crash_between_tables_heals_when_redelivery_splits_differently(
    harness, undisturbed, monkeypatch, table
):
    events, expected = undisturbed
    crash_after(table, harness, monkeypatch, events[::2])
    harness.restart()
    harness.send(*events[100:])
    harness.send(*events[:100])

    assert harness.snapshot() == expected


@pytest.mark.parametrize("table", ["event_rows", "run_rows"])
def test_recovery_finishes_a_write_that_nobody_sends_again(harness, undisturbed, monkeypatch, table):
    events, expected = undisturbed
    crash_after(table, harness, monkeypatch, events)
    harness.restart()
    harness.pipeline.recover()

    assert harness.snapshot() == expected


def test_recovery_finishes_every_write_that_failed_before_the_crash(harness, monkeypatch):
    insert = harness.store.insert

    def without_ledger(table, rows):
        if table == "ledger_rows":
            raise StoreUnavailable("no space")
        insert(table, rows)

    with monkeypatch.context() as patch:
        patch.setattr(harness.store, "insert", without_ledger)
        for seed in 1, 2:
            with pytest.raises(StoreUnavailable):
                harness.send(*traffic(150, seed, open_runs=4))
    harness.restart()
    harness.pipeline.recover()

    assert harness.one("SELECT sum(input_tokens) AS n FROM cost_ledger") == harness.one(
        "SELECT sum(input_tokens) AS n FROM agent_events"
    )


def test_two_workers_that_take_turns_at_one_run_agree(harness, undisturbed):
    events, expected = undisturbed
    workers = [harness.pipeline, type(harness.pipeline)(harness.store, harness.settings)]
    for turn in range(4):
        harness.pipeline = workers[turn % 2]
        harness.send(*events[turn::4])

    assert harness.snapshot() == expected


def crash_after(table, harness, monkeypatch, events):
    insert = harness.store.insert

    def insert_then_fail(name, rows):
        insert(name, rows)
        if name == table:
            raise StoreUnavailable

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(harness.store, "insert", insert_then_fail)
        harness.pipeline.write(harness.pipeline.intake.lines(lines(events), "test"))
