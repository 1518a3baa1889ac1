import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass

import pytest

from hushtrace.evals.replay import CannotReplay, load_recording, replay, save_recording
from hushtrace.producers import ApprovalDenied, CapturingProducer, Producer, capture, current_run, model, tool

producer = CapturingProducer()
effects = []


@tool()
def act(what, **more):
    effects.append(what)
    return {"did": what}


@tool()
async def slow(what, seconds=0):
    effects.append(what)
    await asyncio.sleep(seconds)
    return what


def agent_of(body, producer=producer):
    def agent(task):
        with producer.run("agent", input=task) as run:
            value = body()
            run.result(value := asyncio.run(value) if asyncio.iscoroutine(value) else value)
            return value

    return agent


def record(body, **options):
    with capture() as captured, contextlib.suppress(Exception):
        agent_of(body, **options)("task")
    effects.clear()
    return captured.recording()


def diverged(before, after=None, **options):
    result = replay(agent_of(after or before), record(before), **options)
    assert effects == []
    return result.diverged


def acts(*names):
    return lambda: [act(name) for name in names] and None


def test_capture_diverts_earlier_producers_at_their_own_level_and_then_lets_go():
    own = CapturingProducer()
    agent = own.run("early")(lambda: act("private words"))
    with capture() as captured:
        agent()
    assert own.events() == [] and len(captured.events()) == 4
    assert b"private" not in b"".join(captured.lines())
    assert captured.fixtures()[1].input == {"what": "private words"}
    agent()
    assert len(own.events()) == 4 == len(captured.events())


def test_a_producer_made_in_a_capture_needs_no_secrets_and_reports_later_losses(tmp_path, monkeypatch):
    monkeypatch.delenv("HUSHTRACE_KEY", raising=False)
    with capture():
        keyless = Producer(data=tmp_path, capture="fixture")
    with keyless.run("late"):
        pass
    assert not keyless.close()


@pytest.mark.parametrize(
    ("after", "kind", "position"),
    [
        (acts("a", "x"), "other_arguments", 2),
        (acts("b", "a"), "another_call", 1),
        (acts("a", "b", "c"), "extra_call", 3),
        (acts("a"), "missing_call", 2),
        (lambda: slow("a"), "another_call", 1),
        (lambda: act("a")["absent"], "outcome", 2),
        (lambda: acts("a", "b")() or "new", "output", 3),
    ],
)
def test_the_first_divergence_is_named_and_placed(after, kind, position):
    found = diverged(acts("a", "b"), after)
    assert (found.kind, found.position) == (kind, position)
    assert found.expected != found.actual


def test_nothing_runs_after_a_divergence_although_the_agent_catches_everything():
    def stubborn():
        live = model("live")(lambda: effects.append("model"))
        for attempt in (lambda: act("x"), lambda: act("a"), live):
            with contextlib.suppress(BaseException):
                attempt()

    assert diverged(acts("a"), stubborn).actual == {"what": "x"}


def test_failures_come_back_with_their_class_and_message_through_retries():
    class Refused(KeyError):
        def __init__(self, *, code):
            super().__init__(code)

    failures = [
        TimeoutError("slow"),
        Refused(code="no"),
        OSError(2, "gone"),
        json.JSONDecodeError("x", "", 0),
    ]

    def fail(error):
        effects.append(error)
        raise error

    def retrying():
        seen = []
        for attempt, error in enumerate(failures, 1):
            try:
                current_run().tool("flaky", {}, attempt=attempt).perform(fail, error)
            except type(error) as caught:
                seen.append(str(caught))
        return seen

    assert diverged(retrying) is None


def test_a_block_is_refused_before_its_body_unless_it_is_replayable():
    def block(replayable):
        with current_run().tool("pay", {"n": 1}, replayable=replayable) as call:
            return call.perform(effects.append, "paid") if replayable else effects.append("paid")

    recording = record(lambda: block(False))
    with pytest.raises(CannotReplay, match="tool pay would do its own work"):
        replay(agent_of(lambda: block(False)), recording)
    assert replay(agent_of(lambda: block(True)), recording).diverged is None
    assert effects == []


def test_a_call_holds_one_result_so_performing_twice_is_refused():
    def twice():
        with current_run().tool("two", {}, replayable=True) as call:
            return [call.perform(int, digit) for digit in "12"]

    with pytest.raises(CannotReplay, match="more than once"):
        diverged(twice)


def test_tools_that_no_recording_can_hold_are_refused_and_not_called():
    @tool()
    def stream():
        yield effects.append("chunk")

    def contextless():
        with ThreadPoolExecutor() as pool:
            pool.submit(act, "a").result()

    for body, reason in (lambda: list(stream()), "generator"), (contextless, "outside a run"):
        with pytest.raises(CannotReplay, match=reason):
            diverged(body)
        assert effects == []


def test_tasks_may_interleave_anew_but_each_keeps_its_own_order():
    async def chain(name, steps):
        for what in "login", *(name + step for step in steps):
            await slow(what)

    async def both(names, steps="12"):
        await asyncio.gather(*(chain(name, steps) for name in names))

    assert diverged(lambda: both("ab"), lambda: both("ba")) is None
    assert diverged(lambda: both("ab"), lambda: both("ab", "21")).kind == "another_call"


def test_a_pools_jobs_and_sub_agents_may_come_in_any_order():
    def helper(name):
        with current_run().subagent("helper") as run, run.step("work"):
            act(name), act(name * 2)

    def pooled(names):
        with ThreadPoolExecutor(1) as pool:
            for name in names:
                pool.submit(copy_context().run, helper, name)
                pool.submit(copy_context().run, act, name.upper())

    assert diverged(lambda: pooled("ab"), lambda: pooled("ba")) is None
    assert diverged(lambda: helper("a"), acts("a", "aa")).expected["subagent"] == "helper"


def test_calls_inside_a_skipped_tool_are_not_expected():
    @tool()
    def delegate():
        with current_run().step("plan"), producer.run("inner"):
            return act("deep")

    assert diverged(delegate) is None


def test_a_timeout_happens_again():
    async def impatient():
        try:
            await asyncio.wait_for(slow("a", 60), 0.01)
        except TimeoutError:
            return await slow("fallback")

    assert diverged(impatient) is None


def test_approvals_come_from_the_recording_and_a_denied_call_may_not_run():
    def gated(answer):
        def body():
            with contextlib.suppress(ApprovalDenied):
                call = current_run().tool("pay", {}, approve=lambda _: effects.append("asked") or answer)
                return call.perform(lambda: "paid")

        return body

    assert diverged(gated(True)) is None and diverged(gated(False)) is None
    found = diverged(gated(False), lambda: current_run().tool("pay", {}).perform(effects.append, 1))
    assert (found.kind, found.expected) == ("outcome", "not run")


def test_models_are_live_unless_asked_for_and_replies_keep_their_shape():
    @dataclass
    class Plan:
        steps: tuple[str, ...]

    asked = []

    @model("gpt-4o-mini")
    def chat(prompt):
        asked.append(prompt)
        return {
            "choices": [{"message": {"content": "a"}}],
            "usage": {"prompt_tokens": 5, "completion_tokens": 1},
        }

    @model("gpt-4o-mini")
    def text(prompt) -> str:
        return chat(prompt)["choices"][0]["message"]["content"]

    @tool()
    def plan() -> Plan:
        return Plan(("a",))

    def body():
        return [act(text("one")), chat("two")["usage"], isinstance(plan(), Plan)]

    assert diverged(body) is None and len(asked) == 4
    assert diverged(body, models=True) is None and len(asked) == 6
    by_attribute = agent_of(lambda: chat("x").choices[0].message.content)
    result = replay(by_attribute, record(lambda: chat("x") and "a"), models=True)
    assert (result.diverged, result.output, result.trace.usage_complete) == (None, "a", True)


def test_other_keys_and_credentials_are_no_divergence_but_other_media_is():
    def call(token, image):
        return lambda: act("a", password=token, url=f"https://x.test/?q=1 {token}", image=image)

    recording = record(call("ghp_" + "aB3" * 12, b"1" * 99))
    assert "ghp_" not in recording.model_dump_json()
    rotated = CapturingProducer(key="another key, which is just as long")
    assert replay(agent_of(call("dummy", b"1" * 99), rotated), recording).diverged is None
    assert replay(agent_of(call("dummy", b"2" * 99)), recording).diverged.kind == "other_arguments"


def test_a_decorated_async_agent_gets_its_arguments_by_name():
    @producer.run("agent")
    async def agent(question, user):
        return await slow(question + user)

    with capture() as captured:
        asyncio.run(agent("q", user="u"))
    result = replay(agent, captured.recording())
    assert (result.diverged, result.output) == (None, "qu")


def test_a_thread_that_outlives_the_replay_runs_nothing():
    go, late = threading.Event(), ThreadPoolExecutor(1)
    diverged(lambda: None, lambda: late.submit(copy_context().run, lambda: go.wait() and act("a")) and None)
    go.set()
    late.shutdown()
    assert effects == []


def test_gaps_are_missing_evidence():
    whole = record(acts("a"))
    huge = record(lambda: tool("big")(lambda: "x " * (3 << 20))() and None)
    for recording in (
        huge,
        *(whole.model_copy(update=gap) for gap in ({"missing": 1}, {"subagents": ["s"]}, {"fixtures": []})),
    ):
        with pytest.raises(CannotReplay, match=r"lacks|not recorded|has no run"):
            replay(agent_of(acts("a")), recording)
    with pytest.raises(CannotReplay, match="began no run"):
        replay(lambda task: None, whole)


def test_a_saved_recording_replays_also_as_an_editor_saves_it(tmp_path):
    save_recording(record(acts("é")), path := tmp_path / "run.json")
    assert path.stat().st_mode & 0o077 == 0
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert replay(agent_of(acts("é")), load_recording(path)).diverged is None
    path.write_text("{}")
    with pytest.raises(CannotReplay, match="not a recording: run_id"):
        load_recording(path)
