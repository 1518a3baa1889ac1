"""Tools that need approval."""

import asyncio
from contextlib import nullcontext

import pytest

from hushtrace.producers import ApprovalDenied, CapturingProducer, tool

ANSWERS = [(True, "approved"), (False, "refused"), ("no", "refused"), (KeyError(), "approver_failed")]


@pytest.mark.parametrize(("answer", "reason"), ANSWERS)
@pytest.mark.parametrize("async_approver", [False, True])
@pytest.mark.parametrize("form", ["function", "coroutine", "async_generator"])
def test_a_tool_runs_only_if_approved(answer, reason, async_approver, form):
    asked, ran = [], []

    def approve(request):
        asked.append((request.tool, request.arguments))
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def approve_later(request):
        await asyncio.sleep(0)
        return approve(request)

    gated = tool("refund", approve=approve_later if async_approver else approve)

    @gated
    async def coroutine(order):
        ran.append(order)

    @gated
    async def generator(order):
        yield ran.append(order)

    async def drain(order):
        return [item async for item in generator(order)]

    forms = {
        "function": gated(lambda order: ran.append(order)),
        "coroutine": lambda order: asyncio.run(coroutine(order)),
        "async_generator": lambda order: asyncio.run(drain(order)),
    }
    approved = answer is True
    with CapturingProducer() as producer:
        with producer.run("a"), nullcontext() if approved else pytest.raises(ApprovalDenied):
            forms[form]("order-seventeen")

        [decision] = producer.events("policy_decision")
        assert (decision["policy"], decision["reason"]) == ("allow" if approved else "deny", reason)
        assert len(ran) == len(producer.events("tool_call_completed")) == approved
        assert asked == [("refund", {"order": "order-seventeen"})]
        assert b"seventeen" not in b"".join(producer.lines())


async def _yes(_):
    return True


def test_an_async_approver_that_cannot_be_awaited_refuses():
    async def agent():
        with CapturingProducer() as producer, producer.run("a") as run, run.tool("t", approve=_yes):
            pytest.fail("it ran")

    with pytest.raises(ApprovalDenied) as denied:
        asyncio.run(agent())
    assert "async with" in str(denied.value.__cause__)


def test_a_tool_that_needs_approval_does_not_run_outside_a_run():
    with pytest.raises(ApprovalDenied, match="inside a run"):
        tool("refund", approve=lambda _: True)(lambda: pytest.fail("it ran"))()
