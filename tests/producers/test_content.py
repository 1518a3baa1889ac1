"""Media, reasoning and broken text."""

import base64
import random

import pytest

from hushtrace.producers import CapturingProducer, Producer

IMAGE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(3000)
ENCODED = base64.b64encode(IMAGE).decode()
FORMS = [
    IMAGE,
    {"image": bytearray(IMAGE), 1: object()},
    ENCODED,
    [{"data": base64.urlsafe_b64encode(IMAGE).decode().rstrip("=")}],
    base64.encodebytes(IMAGE).decode(),
    f"See ![it](data:image/png;base64,{ENCODED}) here",
]
THOUGHT = "I ponder"
RESPONSES = [
    {"choices": [{"message": {"content": "Hi", "reasoning_content": THOUGHT}}]},
    {"output": [{"type": "reasoning", "summary": [{"text": THOUGHT}]}, {"text": "Hi"}]},
    {"content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": "Hi"}]},
    {"candidates": [{"content": {"parts": [{"thought": True, "text": THOUGHT}, {"text": "Hi"}]}}]},
    {"output": {"message": {"content": [{"reasoningContent": {"reasoningText": {"text": THOUGHT}}}, "Hi"]}}},
]


def test_media_in_any_form_is_one_type_size_and_digest_and_never_an_excerpt():
    with CapturingProducer(capture="summary") as producer, producer.run("job") as run:
        for form in FORMS:
            with run.tool("look", form) as call:
                call.result("a" * 500 + " is no image")
        events = producer.events("tool_call_completed")
    assert [list(event["media"].values()) for event in events] == [["image/png;3008"]] * len(FORMS)
    assert len({digest for event in events for digest in event["media"]}) == 1
    assert all("[media]" in e["input_excerpt"] and len(e["input_excerpt"]) < 60 for e in events)


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize("opted", [False, True])
def test_reasoning_needs_its_own_opt_in(response, opted):
    with CapturingProducer(capture="summary", capture_reasoning=opted) as producer:
        with producer.run("job") as run, run.model("m", arguments=[response]) as call:
            call.record(response)
            call.result(response)
        [event] = producer.events("model_call_completed")
    assert event.pop("reasoning_excerpt", None) == (THOUGHT if opted else None)
    assert "Hi" in event["output_excerpt"] and THOUGHT not in str(event)


def test_broken_text_a_huge_image_and_too_many_attributes_are_stored(server):
    broken = "a\0b\ud800" + "😀" * 3000
    with Producer(server.settings, capture="summary") as producer:
        with producer.run(broken, run_id="odd-text") as run, run.tool(broken, broken) as call:
            call.set({f"key{n}": broken for n in range(100)})
            call.result(base64.b64encode(IMAGE.ljust(20_000_000, b"x")).decode())
            call.usage(input_tokens=7, output_tokens=1)
        assert producer.flush(60) and producer.stats().invalid_values
    [event] = server.sql("SELECT * FROM agent_events WHERE run_id = 'odd-text' AND input_tokens = 7")
    assert list(event["media"].values()) == ["image/png;20000000"]
    assert len(event["attributes"]) == 32 and event["dropped_fields"] == 68
