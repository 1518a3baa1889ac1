from contextvars import copy_context

import pytest

from hushtrace.producers import CapturingProducer


@pytest.mark.parametrize(
    ("outer", "inner", "total"),
    [(29_899, [3031, 4421, 10_709, 11_738], 29_899), (50, [20, 20], 90), (20, [20], 40)],
    ids=["repeats its children", "has usage of its own", "merely alike"],
)
def test_a_call_around_others_is_charged_unless_it_is_their_sum(outer, inner, total):
    producer = CapturingProducer()
    with producer.run("agent") as run, run.model("gpt-4o") as parent:
        for tokens in inner:
            with run.model("gpt-4o") as call:
                call.usage(input_tokens=tokens, output_tokens=0)
        parent.usage(input_tokens=outer, output_tokens=0)

    calls = producer.events("model_call_completed")
    assert sum(call["usage"].get("input_tokens", 0) for call in calls) == total


def test_a_call_that_was_never_left_adopts_no_later_run():
    def record():
        with producer.run("first") as run:
            run.tool("left open").__enter__()
        with producer.run("second"):
            pass

    producer = CapturingProducer()
    copy_context().run(record)
    assert [event.get("parent_run_id") for event in producer.events("run_started")] == [None, None]
