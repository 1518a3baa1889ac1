"""Group commit and the byte budget, with a pipeline whose pace and faults the test sets."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
from fastapi import HTTPException

from hushtrace.processors.pipeline import Batch
from hushtrace.server.bodies import HELD_BYTES, Budget
from hushtrace.server.delivery import GroupCommit


def deliver_together(write, marks):
    async def deliver():
        commit = GroupCommit(SimpleNamespace(write=write))
        deliveries = (commit.deliver(Batch(refusals=[mark])) for mark in marks)
        return await asyncio.gather(*deliveries, return_exceptions=True)

    return asyncio.run(deliver())


def test_requests_share_a_write_and_wait_for_it():
    written = []

    def write(batch):
        time.sleep(0.05)
        written.append(list(batch.refusals))

    assert deliver_together(write, "abc") == [None] * 3
    assert written == [["a", "b", "c"]]


def test_a_request_that_trips_a_fault_fails_alone():
    def write(batch):
        if "b" in batch.refusals:
            raise OverflowError

    assert [type(result) for result in deliver_together(write, "abc")] == [
        type(None),
        OverflowError,
        type(None),
    ]


def test_a_full_server_asks_for_a_retry_until_it_has_room():
    budget = Budget()
    with budget.share() as first, budget.share() as second:
        first(HELD_BYTES)
        with pytest.raises(HTTPException) as busy:
            second(1)
    assert (busy.value.status_code, busy.value.headers, budget.held) == (429, {"Retry-After": "1"}, 0)


@pytest.mark.parametrize(("patience", "groups"), [(30, [["a", "b"]]), (0.01, [["a"], ["b"]])])
def test_a_write_waits_for_a_request_in_decoding_but_not_for_ever(monkeypatch, patience, groups):
    monkeypatch.setattr("hushtrace.server.delivery.GATHER_SECONDS", patience)
    written, decoded = [], threading.Event()

    async def deliver():
        budget = Budget()
        commit = GroupCommit(SimpleNamespace(write=lambda batch: written.append(batch.refusals)), budget)

        async def slow():
            await budget.decode(decoded.wait)
            await commit.deliver(Batch(refusals=["b"]))

        requests = [asyncio.create_task(slow()), asyncio.create_task(commit.deliver(Batch(refusals=["a"])))]
        await asyncio.wait(requests, timeout=0.3)
        decoded.set()
        await asyncio.gather(*requests)

    asyncio.run(deliver())
    assert written == groups
