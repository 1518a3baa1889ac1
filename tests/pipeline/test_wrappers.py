"""One call is charged once, however many spans recorded it and in whatever order they come."""

import random
from itertools import zip_longest

import pytest

from tests.pipeline.test_ledger import call


def model(span, parent, output=None, response=None, **usage):
    counts = {"usage": {"input_tokens": 100, "output_tokens": output} | usage} if output else {}
    return call(span, parent_span_id=parent, response_id=response and response * 20, **counts)


def step(span, parent, incidental):
    return call(span) | {"event": "step_finished", "parent_span_id": parent, "incidental": incidental}


PARTS = [3031, 4421, 10_709, 11_738]
CASES = {
    "parent repeats children": (
        [model("p", "", sum(PARTS)), *(model(f"c{n}", "p", n) for n in PARTS)],
        4,
        29_899,
    ),
    "same response": ([model("p", "", 8, "a"), model("c", "p", 5, "a")], 1, 5),
    "made-up response id": ([model("p", "", 5, "a"), model("c", "p", 5, "b")], 1, 5),
    "only the outermost has usage": ([model("p", "", 5), model("m", "p"), model("c", "m", None, "b")], 1, 5),
    "through a request": ([model("p", "", 5), step("h", "p", True), model("c", "h", 5)], 1, 5),
    "not through an agent": ([model("p", "", 5), step("h", "p", False), model("c", "h", 5)], 2, 10),
    "a call during a stream": ([model("p", "", 5, "a"), model("c", "p", 7, "b")], 2, 12),
    "an answer over a failed attempt": (
        [model("p", "", 5, "a"), model("c", "p") | {"status": "error"}],
        2,
        5,
    ),
    "parallel and alike": ([model("a", "root", 5), model("b", "root", 5)], 2, 10),
    "its own parent": ([model("a", "a", 5)], 1, 5),
}


@pytest.fixture(scope="module")
def totals(session_harness):
    """The rows of each view after every case has come in three orders, each a tenant and a run of its own.

    A batch has one event of each run. The third order also meets a restart after each event.
    """
    harness, rng = session_harness, random.Random(0)
    harness.reset()
    orders = [list, reversed, lambda events: rng.sample(events, len(events))]
    for number, order in enumerate(orders):
        runs = [
            [e | {"tenant_hash": f"tenant {n} {number}", "run_id": f"case{n}"} for e in order(events)]
            for n, (events, _, _) in enumerate(CASES.values())
        ]
        for batch in zip_longest(*runs):
            assert harness.send(*filter(None, batch)) == []
            if number == 2:
                harness.restart()
    ledger = "SELECT run_id, count() AS calls, sum(output_tokens) AS output FROM cost_ledger"
    return [
        harness.query("SELECT run_id, model_calls AS calls, output_tokens AS output FROM agent_runs"),
        harness.query(f"{ledger} GROUP BY tenant_hash, run_id"),
    ]


@pytest.mark.parametrize("case", CASES)
def test_nested_model_spans(totals, case):
    run_id, (_, calls, output) = f"case{list(CASES).index(case)}", CASES[case]
    expected = [{"run_id": run_id, "calls": calls, "output": output}] * 3
    for rows in totals:
        assert [row for row in rows if row["run_id"] == run_id] == expected


def test_the_call_view_hides_a_wrapper(harness):
    harness.send(model("p", "", 5), model("c", "p", 5, "a"), model("q", "", 5, "b"), model("d", "q", 7, "c"))

    spans = harness.query("SELECT span_id FROM agent_model_calls ORDER BY span_id")
    assert [row["span_id"] for row in spans] == ["c", "d", "q"]


def test_the_call_view_keeps_an_answer_over_a_failed_attempt(harness):
    failed = {"status": "error"}
    harness.send(
        model("p", "", 5), model("c", "p") | failed, model("q", "") | failed, model("d", "q") | failed
    )

    spans = harness.query("SELECT span_id FROM agent_model_calls ORDER BY span_id")
    assert [row["span_id"] for row in spans] == ["c", "d", "p"]


def test_a_bare_call_is_a_run_until_a_real_run_has_it(harness):
    def listed():
        return [row["run_id"] for row in harness.query("SELECT run_id FROM agent_runs")]

    harness.send(step("health", "", True) | {"run_id": "probe"})
    harness.send(model("a", "", 5, "a", reasoning_tokens=1) | {"run_id": "bare", "incidental": True})
    assert listed() == ["bare"]
    harness.send(model("b", "root", 5, "a"))
    assert listed() == ["r"]
