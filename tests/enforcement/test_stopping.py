"""Loops and checks, enforced in the agent's own process."""

import gc
from contextlib import suppress

import pytest

from hushtrace.producers import (
    ApprovalDenied,
    CapturingProducer,
    CheckFailed,
    ConfigurationError,
    LoopDetected,
)
from hushtrace.producers.loops import REMEMBERED_CALLS
from hushtrace.rules.loops import Action


def repeat(run, times=20, **options):
    for _ in range(times):
        with run.tool("search", {"q": 1}, **options) as call:
            call.result("same")


def ending(producer):
    last = producer.events("run_finished")[-1]
    return last["status"], last.get("stop_reason")


def test_a_loop_is_stopped_before_the_next_call_even_if_the_agent_catches_it():
    producer = CapturingProducer(enforce=["loop"])
    with producer.run("agent") as run:
        with pytest.raises(LoopDetected) as stop:
            repeat(run)
        with pytest.raises(LoopDetected, match="search"), run.model("gpt-4o"):
            pytest.fail("the call ran")

    assert len(producer.events("tool_call_requested")) == stop.value.evidence["last_step"] < 10
    assert [(e["rule"], e["mode"]) for e in producer.events("rule_fired")] == [("loop", "enforce")]
    assert ending(producer) == ("limit", "loop")


def test_a_run_enforces_for_itself_and_its_subagents_only():
    producer = CapturingProducer()
    with producer.run("free") as run:
        repeat(run)
        run.check("grounded", False)
        assert run._guard is None
    with pytest.raises(LoopDetected), producer.run("a", enforce=["loop"]) as run, run.subagent("b") as sub:
        repeat(sub)


def test_polling_and_progress_are_not_stopped():
    producer = CapturingProducer(enforce=["loop"])
    with producer.run("agent") as run:
        repeat(run, polling=True)
        for page in range(30):
            with run.tool("next_page", {}) as call:
                call.result(page)
    assert ending(producer) == ("ok", None)


def test_repeated_denials_are_stopped():
    with pytest.raises(LoopDetected), CapturingProducer(enforce=["loop"]).run("agent") as run:
        for _ in range(30):
            with suppress(ApprovalDenied), run.tool("refund", {"order": 1}, approve=lambda _: False):
                pass


def test_a_long_run_is_watched_in_bounded_memory_and_still_stopped():
    def held():
        gc.collect()
        return sum(type(thing) is Action for thing in gc.get_objects())

    before = held()
    with CapturingProducer(enforce=["loop"]).run("agent") as run:
        for n in range(10 * REMEMBERED_CALLS - 2):
            with run.tool("read", n) as call:
                call.result(n)
        assert 0 < held() - before <= 2 * REMEMBERED_CALLS
        with pytest.raises(LoopDetected):
            repeat(run)


def test_only_a_failing_verdict_of_an_enforced_check_raises_and_the_agent_may_recover():
    producer = CapturingProducer(enforce=["grounded"])
    with producer.run("agent") as run:
        run.check("tone", False)
        run.check("grounded", "unknown")
        with pytest.raises(CheckFailed, match="grounded"):
            run.check("grounded", False)
        with run.step("generate"):
            run.check("grounded", True)
    assert ending(producer) == ("ok", None)
    assert [e.get("mode") for e in producer.events("check_evaluated")] == [None, None, "enforce", None]

    with pytest.raises(CheckFailed), producer.run("agent") as run:
        run.check("grounded", "fail")
    assert ending(producer) == ("limit", "check_failed")


def test_a_wrong_enforce_fails_at_construction_and_never_in_a_run():
    with pytest.raises(ConfigurationError, match="enforce"):
        CapturingProducer(enforce=True)
    producer = CapturingProducer()
    with producer.run("agent", enforce=True) as run:
        repeat(run)
    assert ending(producer) == ("ok", None)
