"""What a worker remembers of open runs, once they outgrow its memory."""

from unittest.mock import Mock

import pytest

from benchmarks.traffic import traffic
from hushtrace.processors import memory


@pytest.fixture
def rebuilds(harness, monkeypatch):
    monkeypatch.setattr(memory, "MAX_WEIGHT", 1)
    spy = Mock(wraps=memory.RunMemory._rebuild)
    monkeypatch.setattr(memory.RunMemory, "_rebuild", lambda *given, **named: spy(*given, **named))
    harness.restart()
    return spy


def step(run, number):
    return {"event": "step_finished", "run_id": run, "span_id": f"s{number}"}


def test_packed_runs_go_on_without_the_store_and_end_the_same(harness, rebuilds):
    events = list(traffic(600, open_runs=15))
    for number, start in enumerate(range(0, 600, 100)):
        harness.send(*events[start : start + 100])
        harness.send(step(f"other-{number}", 0) | {"event_id": "e", "time": events[0]["time"]})
    packed = harness.snapshot()
    assert not rebuilds.called

    harness.reset()
    others = (step(f"other-{n}", 0) | {"event_id": "e", "time": events[0]["time"]} for n in range(6))
    harness.send(*events, *others)
    assert packed["findings"] and harness.snapshot() == packed


def test_short_runs_push_out_each_other_but_no_long_one(harness, rebuilds, monkeypatch):
    monkeypatch.setattr(memory, "PACKED_BYTES", 0)
    monkeypatch.setattr(memory, "LONG_RUN", 3)
    harness.restart()
    harness.send(*(step("long", number) for number in range(3)), step("short", 0))
    harness.send(step("other", 0))
    harness.send(step("long", 3), step("short", 1))

    [call] = rebuilds.call_args_list
    assert [run_id for _, run_id in call.args[1]] == ["short"]


def test_a_run_is_found_among_a_batch_of_very_many(harness):
    harness.send(step("known", 0), step("other", 0))
    ids = ["known", *(f"new-{number}" for number in range(40_000))]
    sql = "SELECT run_id FROM run_rows WHERE run_id IN {ids:Array(String)}"

    assert harness.query(sql, {"ids": ids}) == [{"run_id": "known"}]
