"""How a run's spans are folded for reading, and two runs aligned."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import MagicMock

import pytest

from hushtrace.queries.aligned import aligned
from hushtrace.queries.diff import compare
from hushtrace.queries.outline import PAGE_ROWS, lines
from hushtrace.queries.results import Finding, Run, RunDetail, Span
from hushtrace.queries.story import Story


def at(second):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)


def span(id, second, depth=1, kind="tool", **fields):
    given = {"name": id, "state": "completed", "duration_ms": 500, "call_id": id} | fields
    return Span(run_id="r", span_id=id, started_at=at(second), depth=depth, kind=kind, **given)


def run(*spans, status="ok", findings=()):
    blank = {name: field.annotation() for name, field in Run.model_fields.items() if name != "started_at"}
    root = span("root", 0, 0, "run", state=status)
    own = {"run_id": "r", "status": status, "started_at": at(0), "spans": [root, *spans]}
    return RunDetail(**blank | own, findings=list(findings))


def finding(rule, second, mode="observe", **evidence):
    owner = {"run_id": "r", "tenant": "", "tenant_hash": ""}
    return Finding(id=rule, rule=rule, mode=mode, time=at(second), evidence=evidence, **owner)


def keys(row):
    return [child.key for child in row.children]


def test_a_failed_run_opens_on_the_deepest_span_of_its_last_failure():
    early, step = span("early", 1, state="failed"), span("step", 2, kind="step", state="failed")
    told = Story(run(early, step, span("cause", 2, 2, state="failed"), status="error"), {}, {})
    assert told.failure.key == "cause"
    assert [row.key for row in told.root.walk() if row.stop] == ["early", "cause"]


def test_an_enforced_check_is_blamed_before_an_unrelated_failure():
    check = finding("grounded", 3, "enforce", step=2)
    spans = span("early", 1, state="failed"), span("reply", 2, kind="step", step=2)
    assert Story(run(*spans, status="error", findings=[check]), {}, {}).failure.key == "reply"


def test_attempts_are_one_call_until_a_first_attempt_follows_a_success():
    paid = {"call_id": "c", "metered": True, "cost_usd": Decimal("0.0000001")}
    attempts = span("a", 1, state="failed", **paid), span("b", 2, attempt=2, **paid), span("next", 3, **paid)
    told = Story(run(*attempts), {}, {})
    call, later = told.root.children
    assert (keys(call), later.key) == (["a", "b"], "next")
    assert (call.span.cost_usd, call.span.duration_ms) == (Decimal("0.0000002"), 1500)
    assert told.failure is None


def test_a_call_recorded_several_times_is_shown_once_and_never_lost():
    copy = {"kind": "model", "duplicate": True}
    spans = [span("wrapper", 1, **copy), span("real", 1, 2, "model"), span("tool", 1, 2)]
    spans += [span("twin", 2, **copy), span("elsewhere", 3, **copy)]
    told = Story(run(*spans), {("r", "real"): "x", ("r", "twin"): "x", ("r", "elsewhere"): "y"}, {})
    assert keys(told.root) == ["real", "tool", "elsewhere"]
    assert told.rows["twin"] is told.rows["wrapper"] is told.rows["real"]
    assert told.rows["real"].copies == 3


@pytest.mark.parametrize("numbered", [True, False])
def test_a_loop_folds_the_steps_that_hold_its_calls_and_no_others(numbered):
    spans = []
    for n in range(1, 7):
        step = n if numbered else None
        spans += [span(f"s{n}", n, kind="step", step=step), span(f"t{n}", n, 2, name="find", step=step)]
    loop = finding("loop", 2.5, tools=["find"], first_step=2, last_step=5)
    told = Story(run(*spans, findings=[loop]), {}, {("r", at(2.5)): at(5.5)})
    assert keys(told.root) == ["s1", "loop:s2", "s6"]
    assert keys(told.failure) == ["s2", "s3", "s4", "s5"]

    def shown(key):
        return [line.row.key for line in lines(told.root, told.rows[key]) if not line.hidden]

    assert "t3" in shown("t3")
    assert "t3" not in shown("loop:s2")


def test_a_long_run_fits_a_page_and_tells_of_the_failures_that_it_leaves_out():
    spans = [span(f"s{n}", n, state="failed" if n in (7, 2500) else "completed") for n in range(3000)]
    told = Story(run(*spans, status="error"), {}, {})
    page = lines(told.root, told.rows["s1500"])
    assert len(page) <= PAGE_ROWS + 2
    assert not next(line for line in page if line.row.key == "s1500").hidden
    reachable = [row.key for line in page for row in (line.row, *line.stops) if row.stop]
    assert reachable == ["s7", "s2500"]


def test_a_very_deep_run_needs_no_recursion():
    told = Story(run(*(span(f"s{n}", n, n, "step", state="failed") for n in range(1, 3000))), {}, {})
    assert lines(told.root, told.failure)[-1].row.key == "s2999"


def test_a_comparison_keeps_every_span_in_order_and_folds_what_matches():
    store = MagicMock()
    versions = dict.fromkeys(["release", "prompt_version", "toolset_version", "model_version"], "")
    store.query.side_effect = lambda sql, _: [versions | {"run_id": "r", "traits": []}]
    same = [span(f"s{n}", n) for n in range(8)]
    before = run(*same, span("step", 8, kind="step"), span("get", 8, 2), span("reply", 9), span("in", 9, 2))
    failed = span("step", 8, kind="step", state="failed"), span("get", 8, 2, state="failed")
    root, first = aligned(compare(store, run(*same, *failed, span("new", 9), status="error"), before, []))
    assert first.key == "get"
    assert keys(root) == ["same:s0", "s7", "step", "new", "reply"]
    assert [row.key for row in root.walk() if not row.after] == ["reply", "in"]
    assert [row.key for row in root.walk() if not row.before] == ["new"]
