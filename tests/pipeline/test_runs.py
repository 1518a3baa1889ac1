"""A run's summary, whatever is missing from it and however much there is of it."""

from datetime import UTC, datetime

from hushtrace.processors import memory, runs
from hushtrace.schemas import records


def span(kind, id, parent=None, **fields):
    return {"event": kind, "run_id": "r", "span_id": id, "parent_span_id": parent, **fields}


def test_a_gap_in_the_tree_is_marked_and_heals(harness):
    def state():
        return tuple(harness.one("SELECT status, missing_spans, events_complete FROM agent_runs").values())

    harness.send(span("tool_call_completed", "leaf", "middle", tool="t"))
    assert state() == ("running", 1, False)
    harness.send(span("step_finished", "middle", "root"))
    assert state() == ("running", 1, False)
    harness.send(span("run_finished", "root", "in-another-process"))
    assert state() == ("ok", 0, True)


def test_a_run_whose_root_never_comes_is_listed_as_abandoned(harness):
    line = records.dumps(span("step_started", "a", "root"))
    harness.pipeline.write(
        harness.pipeline.intake.records([("test", line, datetime(2026, 1, 1, tzinfo=UTC))])
    )

    assert harness.one("SELECT status FROM agent_runs") == {"status": "abandoned"}


def test_a_run_across_a_year_end_is_whole_after_a_restart(harness):
    harness.send(span("run_started", "root", time="2025-12-31T23:59:59Z", subject_hash="h:1"))
    harness.restart()
    harness.send(span("run_finished", "root", time="2026-01-01T08:00:01+08:00"))

    run = harness.one("SELECT * FROM agent_runs")
    assert (run["events"], run["duration_ms"], run["subject_hash"]) == (2, 2000, "h:1")


def test_more_open_runs_than_fit_in_memory_lose_nothing(harness, monkeypatch):
    monkeypatch.setattr(memory, "MAX_WEIGHT", 10)
    monkeypatch.setattr(memory, "PACKED_BYTES", 1500)
    harness.restart()
    for step in range(3):
        for run in "abcd":
            harness.send(span("tool_call_completed", f"s{step}", run_id=run, tool="t", argument_digest="x"))

    assert harness.query("SELECT tool_calls, loop FROM agent_runs") == [{"tool_calls": 3, "loop": True}] * 4


def test_a_full_run_refuses_more_and_reads_as_incomplete(harness, monkeypatch):
    monkeypatch.setattr(runs, "MAX_EVENTS", 3)
    assert harness.send(*(span("step_finished", f"s{n}") for n in range(3))) == []

    [refusal] = harness.send(span("step_finished", "late"), span("step_finished", "a", run_id="other"))

    assert (refusal.line, refusal.field) == (1, "run_id")
    complete = harness.query("SELECT run_id, usage_complete FROM agent_runs ORDER BY run_id")
    assert [tuple(row.values()) for row in complete] == [("other", True), ("r", False)]


def test_a_record_that_unpacks_past_the_limit_is_one_dead_letter(harness):
    bomb = records.pack([b" " * (records.MAX_BYTES + 1)])

    [refusal] = harness.pipeline.intake.records([("test", bomb, datetime.now(UTC))]).refusals

    assert "at most" in refusal.reason
