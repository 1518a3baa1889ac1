"""Group commit and the byte budget, with a pipeline whose pace and faults the test sets."""

import asyncio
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
