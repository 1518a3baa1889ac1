"""Budgets in the agent's process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from hushtrace.producers import Budget, BudgetExceeded, CapturingProducer, ConfigurationError


@pytest.fixture
def producer():
    with CapturingProducer() as producer:
        yield producer
        assert producer.stats().invalid_values == 0


def ask(run, model="gpt-4o"):
    with run.model(model, provider="openai") as call:
        call.usage(input_tokens=1000, output_tokens=100)


def endings(producer):
    return {e["name"]: (e["status"], e.get("stop_reason")) for e in producer.events("run_finished")}


def test_a_stopped_run_keeps_raising_and_ends_as_limit_though_the_agent_returns(producer):
    with producer.run("a", budget=Budget(tokens=2000, mode="enforce")) as run:
        ask(run), ask(run)
        for span in (run.model("gpt-4o"), run.tool("t"), run.step("route")):
            with pytest.raises(BudgetExceeded, match="2200 of 2000 tokens"), span:
                pytest.fail("it started")
        run.stop("done", "ok")

    assert endings(producer) == {"a": ("limit", "budget_tokens")}
    assert len(producer.events("model_call_started")) == 2
    assert len(producer.events("rule_fired")) == 1


def test_cost_is_decimal_and_calls_of_unknown_cost_are_stated(producer):
    with pytest.raises(BudgetExceeded), producer.run("a", budget=Budget(cost_usd=0.1, mode="enforce")) as run:
        ask(run, "a-private-model")
        with run.model("gpt-4o"):
            pass
        with run.tool("free"):
            pass
        with run.tool("paid") as call:
            call.usage(estimated_cost_usd="0.093")
        for _ in range(3):
            ask(run)

    [fired] = producer.events("rule_fired")
    assert (Decimal(fired["observed"]), fired["unknown_calls"]) == (Decimal("0.1"), 2)


def test_sub_agents_and_threads_share_the_budget_exactly(producer):
    def work(run):
        with suppress(BudgetExceeded), run.subagent("sub") as sub:
            for _ in range(200):
                with sub.tool("t"):
                    pass

    with producer.run("a", budget=Budget(steps=150, mode="enforce")) as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [run] * 4))

    assert len(producer.events("tool_call_completed")) == 150
    assert endings(producer) == dict.fromkeys(("a", "sub"), ("limit", "budget_steps"))


def test_a_sub_agents_own_budget_does_not_stop_its_parent(producer):
    with producer.run("a", budget=Budget(steps=9, mode="enforce")) as run:
        with suppress(BudgetExceeded), run.subagent("sub", budget=Budget(steps=0, mode="enforce")) as sub:
            ask(sub)
        ask(run)

    assert endings(producer) == {"sub": ("limit", "budget_steps"), "a": ("ok", None)}


def test_the_last_allowed_step_makes_its_calls(producer):
    with producer.run("a", budget=Budget(steps=1, mode="enforce")) as run, run.step("generate"):
        ask(run), ask(run)

    assert endings(producer) == {"a": ("ok", None)}


def test_a_requests_runs_share_the_producers_budget():
    with CapturingProducer(budget=Budget(tokens=1100, mode="enforce", per="request")) as producer:
        for name, request in ("first", "r1"), ("retry", "r1"), ("other", "r2"):
            with suppress(BudgetExceeded), producer.run(name, request_id=request) as run:
                ask(run)

        assert [status for status, _ in endings(producer).values()] == ["ok", "limit", "ok"]


@pytest.mark.parametrize("calls", [2, 10])
def test_observe_reports_each_limit_once_even_if_the_last_call_passed_it(producer, calls):
    with producer.run("a", budget=Budget(tokens=2000, steps=1, seconds=600)) as run:
        for _ in range(calls):
            ask(run)

    assert sorted(e["measure"] for e in producer.events("rule_fired")) == ["steps", "tokens"]
    assert endings(producer) == {"a": ("ok", None)}


@pytest.mark.parametrize(
    "given", [{}, {"tokens": -1}, {"steps": 1.5}, {"cost_usd": "nan"}, {"steps": 1, "mode": "block"}]
)
def test_a_wrong_budget_fails_when_made(given):
    with pytest.raises(ConfigurationError, match="Budget"):
        Budget(**given)


def test_prices_are_loaded_by_a_cost_budget_and_not_before():
    script = """
import sys
from hushtrace.producers import Budget, CapturingProducer
with CapturingProducer().run("a", budget=Budget(tokens=5)) as run, run.model("gpt-4o") as call:
    call.usage(input_tokens=1, output_tokens=1)
assert "genai_prices" not in sys.modules
Budget(cost_usd=1)
assert "genai_prices" in sys.modules and "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
