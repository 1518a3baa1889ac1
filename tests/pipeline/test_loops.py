"""Loop, policy and check findings, through the pipeline."""

import random
from collections import Counter

import orjson
import pytest

from benchmarks.loops import events, trajectories

DONE, DECIDED = "tool_call_completed", "policy_decision"


def event(kind, step, second=0, **fields):
    common = {"run_id": "r", "event_id": f"{kind}-{step}-{second}", "step": step, "span_id": f"s{step}"}
    tool = {"tool": "refund", "argument_digest": "sha256:aa"} if kind in (DONE, DECIDED) else {}
    return {"event": kind, "time": f"2026-01-01T00:{step:02}:{second:02}Z"} | common | tool | fields


def found(harness):
    rows = harness.query("SELECT rule, evidence FROM findings ORDER BY time, rule")
    return [(row["rule"], orjson.loads(row["evidence"])) for row in rows]


def test_public_runs_that_are_flagged_have_nearly_all_failed(harness, shared_data):
    runs = trajectories(shared_data)
    assert not harness.send(*events(runs))
    flagged = harness.query("SELECT DISTINCT run_id FROM findings WHERE rule = 'loop'")
    outcomes = Counter(runs[row["run_id"]]["outcome"] for row in flagged)
    assert outcomes["failure"] >= 110
    assert outcomes["success"] <= 6


@pytest.mark.parametrize("restart", [False, True])
def test_late_events_withdraw_what_they_disprove(harness, restart):
    def send(*late):
        if restart:
            harness.restart()
        harness.send(*late)
        return found(harness)

    [(rule, evidence)] = send(*(event(DECIDED, step, policy="deny") for step in (1, 2, 3)))
    assert (rule, evidence["repeats"]) == ("loop", 3)
    assert send(event(DONE, 2, 9)) == [("ran_after_denial", {"tool": "refund", "step": 2})]
    assert send(event(DECIDED, 2, 4, policy="ask")) == [("ran_after_denial", {"tool": "refund", "step": 2})]
    assert send(event(DECIDED, 2, 5, policy="allow")) == []


def test_a_failed_check_is_a_finding_that_keeps_its_grounds(harness):
    grounds = {"reason": "stale", "claims": {"doc-7": "v2"}}
    harness.send(
        event("check_evaluated", 1, rule="grounded", rule_version="3", verdict="fail", **grounds),
        event("check_evaluated", 2, rule="grounded", verdict="pass"),
        event("check_evaluated", 3, rule="grounded", verdict="unknown"),
    )
    expected = [("grounded", {"version": "3", "step": 1} | grounds)]
    assert found(harness) == expected
    harness.restart()
    harness.send(event(DONE, 4))
    assert found(harness) == expected


def test_findings_depend_on_the_set_of_events_alone(harness):
    rng, whole = random.Random(1), []
    for step in range(1, 50):
        whole.append(event(DECIDED, step, policy=rng.choice(["deny", "deny", "allow"])))
        if rng.random() < 0.5:
            whole.append(event(DONE, step, 5, status=rng.choice(["ok", "error"])))
    harness.send(*whole)
    expected = found(harness)
    assert {rule for rule, _ in expected} == {"loop", "ran_after_denial"}
    harness.reset()
    rng.shuffle(whole)
    for start in range(0, len(whole), 10):
        if start % 30 == 0:
            harness.restart()
        harness.send(*whole[start : start + 12])
    assert found(harness) == expected
