"""What lies between tool calls decides whether they are a loop, alike in the agent and in the pipeline."""

from contextlib import suppress

import pytest

from hushtrace.producers import CapturingProducer, LoopDetected


def asked_again(run, user_speaks):
    for _ in range(6):
        if user_speaks:
            run.user_turn()
        with run.tool("weather", "Paris") as call:
            call.result("sun")


def failing_in_one_step(run, model_between):
    with run.step("agent"):
        for number in range(8):
            if model_between:
                with run.model("gpt-4o"):
                    pass
            with run.tool("search", number) as call:
                call.fail()


@pytest.mark.parametrize(
    ("agent", "between", "loop"),
    [
        (asked_again, True, False),
        (asked_again, False, True),
        (failing_in_one_step, True, True),
        (failing_in_one_step, False, False),
    ],
)
def test_a_users_turn_excuses_a_repeat_and_a_model_call_parts_failures(harness, agent, between, loop):
    producer = CapturingProducer()
    with producer.run("agent", run_id="observed") as run:
        agent(run, between)
    with suppress(LoopDetected), producer.run("agent", run_id="stopped", enforce=["loop"]) as run:
        agent(run, between)

    assert harness.send(*producer.events()) == []
    assert harness.one("SELECT loop FROM agent_runs WHERE run_id = 'observed'") == {"loop": loop}
    status = harness.one("SELECT status FROM agent_runs WHERE run_id = 'stopped'")["status"]
    assert status == ("limit" if loop else "ok")
