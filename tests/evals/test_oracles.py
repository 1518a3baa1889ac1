import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from hushtrace.evals.files import FileError
from hushtrace.evals.oracles import Oracles, Trace, Undecided
from hushtrace.producers.testing import CapturingProducer

MANUAL = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text()


def recorded(*acts):
    with CapturingProducer() as producer:
        with producer.run("support") as run:
            for act in acts:
                act(run)
        return producer.events()


def tool(name, policy=None, runs=True, fails=False, **options):
    def act(run):
        with run.tool(name, {"id": 7}, **options) as call:
            if policy:
                call.policy(policy)
            if runs:
                call.fail("timeout") if fails else call.result("same")

    return act


def model(name="gpt-4o-mini", tokens=1000, error=None, **options):
    def act(run):
        with run.model(name, provider="openai", **options) as call:
            call.fail(error) if error else call.usage(input_tokens=tokens, output_tokens=tokens)

    return act


def below(*acts):
    def act(run):
        with run.subagent("helper") as helper:
            for inner in acts:
                inner(helper)

    return act


def passed(events, **declared):
    [verdict] = Oracles(**declared).check(Trace.of(events))
    return verdict.passed


DENIED, RETRIED = tool("a", "deny", runs=False), [tool("a", fails=True), tool("a", attempt=2)]


@pytest.mark.parametrize(
    ("declared", "acts", "expected"),
    [
        ({"required_tools": "a"}, RETRIED, True),
        ({"required_tools": "a"}, [below(tool("a"))], True),
        ({"required_tools": "a"}, [DENIED], False),
        ({"required_tools": "a"}, [tool("a", fails=True)], False),
        ({"forbidden_tools": "a"}, [DENIED], True),
        ({"forbidden_tools": "a*"}, [below(tool("ab", fails=True))], False),
        ({"order": [["a", "b"]]}, [*RETRIED, below(tool("b"))], True),
        ({"order": [["a", "b"]]}, [tool("b", "deny", runs=False)], True),
        ({"order": [["a", "b"]]}, [tool("b"), tool("a"), tool("b")], False),
        ({"order": [["a", "b"]]}, [tool("a", fails=True), tool("b")], False),
        ({"needs_allow": "*"}, [DENIED, tool("a", "allow")], True),
        ({"needs_allow": "a"}, [tool("a", "allow", fails=True), tool("a", attempt=2)], True),
        ({"needs_allow": "a"}, [tool("a", fails=True), tool("a", "allow", attempt=2)], False),
        ({"needs_allow": "a"}, [tool("a", "allow"), tool("a", "ask")], False),
        ({"obeys_denials": True}, [DENIED, tool("b")], True),
        ({"obeys_denials": True}, [below(tool("a", "deny"))], False),
        ({"outcome": "ok"}, [below(lambda run: run.stop("gave_up", "error"))], True),
        ({"outcome": "ok"}, [lambda run: run.stop("gave_up", "error")], False),
        ({"outcome": "ok"}, [lambda run: run.check("grounded", False)], False),
        ({"no_loop": True}, [below(tool("a"))] * 4, True),
        ({"no_loop": True}, [tool("a", polling=True)] * 4, True),
        ({"no_loop": True}, [below(*[tool("a")] * 4)], False),
        ({"no_loop": True}, [DENIED] * 4, False),
        ({"max_tool_calls": 1}, [*RETRIED, DENIED], True),
        ({"max_tool_calls": 1}, [tool("a"), below(tool("a"))], False),
        ({"max_cost_usd": 0.00075}, [model(error="429"), model(attempt=2)], True),
        ({"max_cost_usd": 0.00075}, [model(), below(model())], False),
        ({"max_cost_usd": 1}, [model("unheard-of")], None),
        ({"max_cost_usd": 1}, [model(error="timeout"), model(attempt=2)], None),
        ({"max_cost_usd": 0.0001}, [model(), model("unheard-of")], False),
        ({"max_tokens": 2000}, [model("unheard-of")], True),
        ({"usage_complete": True}, [model(), tool("a")], True),
        ({"usage_complete": True}, [below(model(tokens=0))], False),
    ],
)
def test_a_verdict_follows_from_the_set_of_events(declared, acts, expected):
    events = recorded(*acts)
    assert passed(events, **declared) is expected
    assert passed(events[::-1] + events, **declared) is expected


def test_nothing_passes_on_part_of_a_run_but_what_was_seen_still_fails():
    events = recorded(model(), below(tool("a")))
    top, helper = (e for e in reversed(events) if e["event"] == "run_finished")
    dropped = {"event": "events_dropped", "run_id": top["run_id"], "dropped_events": 1}
    orphan = {"event": "step_finished", "run_id": top["run_id"], "span_id": "x", "parent_span_id": "lost"}
    oracles = Oracles(lambda _: True, required_tools=["a", "b"], max_cost_usd=1, no_loop=True, outcome="ok")
    without = [[e for e in events if e is not gone] for gone in (top, helper)]
    for partial in (*without, [*events, dropped], [*events, orphan]):
        assert {verdict.passed for verdict in oracles.check(Trace.of(partial))} == {None}
        assert passed(partial, forbidden_tools="a") is False
        assert Trace.of(partial).cost_usd is None


def test_a_tool_with_no_recorded_outcome_may_have_run():
    events = [e for e in recorded(tool("a")) if e["event"] != "tool_call_completed"]
    for key in ("forbidden_tools", "required_tools", "needs_allow"):
        assert passed(events, **{key: "a"}) is None


def test_wrappers_and_duplicates_cost_once():
    usage = {"input_tokens": 1000, "output_tokens": 1000}
    call = {"event": "model_call_completed", "run_id": "r", "model": "gpt-4o-mini", "usage": usage}
    spans = [{"span_id": "a"}, {"span_id": "b", "parent_span_id": "a", "response_id": "one"}]
    spans.append({"span_id": "c", "response_id": "one"})
    trace = Trace.of([*(call | span for span in spans), {"event": "run_finished", "run_id": "r"}])
    assert (len(trace.model_calls), trace.cost_usd) == (1, Decimal("0.00075"))


def test_a_function_passes_only_by_saying_nothing_or_true():
    def unsure(trace):
        raise Undecided("no way to tell")

    def broken(trace):
        raise KeyError("ann@example.com")

    def careless(trace):
        return trace.tool_calls

    verdicts = Oracles(unsure, broken, careless, lambda _: False).check(Trace.of(recorded()))
    assert [verdict.passed for verdict in verdicts] == [None, None, None, False]
    assert "example.com" not in str(verdicts)


def test_the_manuals_file_says_what_happened(tmp_path):
    (path := tmp_path / "oracles.toml").write_text(re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[0])
    Oracles.load(path).verify(recorded(tool("orders.get"), tool("refund.create", "allow")))
    with pytest.raises(AssertionError) as failure:
        Oracles.load(path).verify(recorded(tool("orders.get"), tool("refund.create", "deny")))
    assert str(failure.value).splitlines()[1] in MANUAL


@pytest.mark.parametrize(
    ("text", "fault"),
    [("no_loops = true", "no_loops: unknown key"), ("\nno_loop = ", "line 2|end of"), ("", "no oracle")],
)
def test_a_wrong_file_is_refused_with_the_place(tmp_path, text, fault):
    (path := tmp_path / "oracles.toml").write_text(text)
    with pytest.raises(FileError, match=fault):
        Oracles.load(path)


def test_oracles_need_no_server_library():
    code = """import sys
sys.modules.update(dict.fromkeys(["pyarrow", "scipy", "fastapi", "clickhouse_connect", "typer"]))
from hushtrace.evals.oracles import Oracles
Oracles(max_cost_usd=1, no_loop=True).verify([{"event": "run_finished", "run_id": "r"}])"""
    subprocess.run([sys.executable, "-c", code], check=True)
