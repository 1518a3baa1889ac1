"""Two ways to make a batch durable. With either, `deliver` returns only once it is."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from hushtrace.processors.pipeline import Batch, Pipeline
from hushtrace.producers.kafka import KafkaWriter
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.server.bodies import Budget
from hushtrace.sinks.store import StoreUnavailable

DELIVERY_SECONDS = 20.0
DEAD_LETTER_SECONDS = 1.0
GATHER_SECONDS = 0.5
RETURN_SECONDS = 0.02
"""A sender with a backlog is back this soon after its answer, and can then join those already waiting."""


class GroupCommit:
    """A write costs much the same however small, so batches that arrive during one share the next.

    It also waits briefly for the requests that `budget` is decoding. A lone request never waits.
    """

    def __init__(self, pipeline: Pipeline, budget: Budget | None = None) -> None:
        self._pipeline, self._budget = pipeline, budget
        self._waiting: dict[asyncio.Future[None], Batch] = {}
        self._writer: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "commit")

    async def deliver(self, batch: Batch) -> None:
        done = asyncio.get_running_loop().create_future()
        self._waiting[done] = batch
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())
        try:
            await asyncio.wait_for(done, DELIVERY_SECONDS)
        except TimeoutError:
            raise StoreUnavailable(f"The store did not answer within {DELIVERY_SECONDS:.0f} s") from None
        finally:
            self._waiting.pop(done, None)

    async def close(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer], timeout=DELIVERY_SECONDS)

    async def _write_waiting(self) -> None:
        while self._waiting:
            if self._budget:
                with suppress(TimeoutError):
                    async with asyncio.timeout(GATHER_SECONDS):
                        await self._budget.lull()
            group, self._waiting = self._waiting, {}
            if group:
                await self._write(group)
            if self._waiting:
                await asyncio.sleep(RETURN_SECONDS)

    async def _write(self, group: dict[asyncio.Future[None], Batch]) -> None:
        failure = None
        try:
            writing = self._thread.submit(lambda: self._pipeline.write(Batch.merge(list(group.values()))))
            await asyncio.wrap_future(writing)
        except Exception as error:
            failure = error
        if failure and not isinstance(failure, StoreUnavailable) and len(group) > 1:
            # A request that trips a fault must not fail those that happened to share its write.
            for done, batch in group.items():
                await self._write({done: batch})
            return
        for done in group:
            if done.cancelled():
                continue
            if failure:
                done.set_exception(failure)
            else:
                done.set_result(None)


def _keyed_lines(batch: Batch) -> list[tuple[bytes, bytes]]:
    return [(records.partition_key(event), records.dumps(event)) for event in batch.events]


class KafkaDelivery:
    """Events go to Kafka, so a store outage stops none. Dead letters go to the store if it answers."""

    def __init__(self, settings: Settings, pipeline: Pipeline) -> None:
        self._kafka = KafkaWriter(settings)
        self._dead_letters = GroupCommit(pipeline)

    async def deliver(self, batch: Batch) -> None:
        if batch:
            await self._kafka.write(await asyncio.to_thread(_keyed_lines, batch))
        if batch.refusals:
            with suppress(StoreUnavailable, TimeoutError):
                async with asyncio.timeout(DEAD_LETTER_SECONDS):
                    await self._dead_letters.deliver(Batch(refusals=batch.refusals))

    async def close(self) -> None:
        await self._kafka.close()
