"""Delivery to Kafka, for the SDK and the gateway: one record for each partition's lines."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, ProducerClosed
from aiokafka.partitioner import murmur2

from hushtrace.producers.sender import THREAD_NAME, Unavailable, packed
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings

DEADLINE_SECONDS = 15.0
_STOP_SECONDS = 1.0


@lru_cache(4096)
def _hash(key: bytes) -> int:
    return int(murmur2(key)) & 0x7FFFFFFF


class KafkaWriter:
    """Writes lines to the events topic. Tasks of one event loop may share it."""

    def __init__(self, settings: Settings, deadline: float = DEADLINE_SECONDS) -> None:
        self._options, self._topic, self._deadline = settings.kafka_options(), settings.topic, deadline
        self._producer: AIOKafkaProducer | None = None
        self._starting = asyncio.Lock()
        self._stopping: set[asyncio.Task[None]] = set()

    async def write(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        """Write `(partition key, line)` pairs, and return once every in-sync replica has them.

        Raises `Unavailable` within the deadline. Some lines may then be written: write them all again.
        """
        producer = None
        try:
            async with asyncio.timeout(self._deadline):
                producer = await self._connected()
                await self._write(producer, pairs)
        except (KafkaError, OSError) as error:
            if producer:
                self._retire(producer)
            cause = f"{type(error).__name__} from Kafka at {self._options['bootstrap_servers']}"
            raise Unavailable(f"{cause} (HUSHTRACE_KAFKA), topic {self._topic}") from error

    async def close(self) -> None:
        if self._producer:
            self._retire(self._producer)
        await asyncio.gather(*self._stopping)

    async def _write(self, producer: AIOKafkaProducer, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        count = len(await producer.partitions_for(self._topic))
        partitions: dict[int, list[bytes]] = defaultdict(list)
        for key, line in pairs:
            partitions[_hash(key) % count].append(line)
        acks = []
        for partition, lines in partitions.items():
            for record in packed(lines):
                acks.append(await producer.send(self._topic, record, partition=partition))
                # Read each failure, or asyncio logs the ones that nobody is waiting for any more.
                acks[-1].add_done_callback(lambda ack: ack.cancelled() or ack.exception())
        await asyncio.gather(*acks)

    async def _connected(self) -> AIOKafkaProducer:
        async with self._starting:
            if self._producer is None:
                self._producer = producer = AIOKafkaProducer(
                    **self._options, client_id="hushtrace", acks="all", enable_idempotence=True
                )
                try:
                    await producer.start()
                except BaseException:
                    self._retire(producer)
                    raise
            return self._producer

    def _retire(self, producer: AIOKafkaProducer) -> None:
        """An idempotent producer cannot be trusted after a failure, so the next write makes a new one."""
        if self._producer is producer:
            self._producer = None
            task = asyncio.create_task(_stop(producer))
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)


async def _stop(producer: AIOKafkaProducer) -> None:
    # With undelivered records `stop` waits until the broker is back, so those are failed first.
    producer._message_accumulator.fail_all(ProducerClosed())
    if sending := producer._sender.sender_task:
        sending.cancel()
    # Either may end in the sending task's cancellation, which must not keep the connections open.
    for stage in producer.stop, producer.client.close:
        await asyncio.gather(asyncio.wait_for(stage(), _STOP_SECONDS), return_exceptions=True)


class _Loop(asyncio.SelectorEventLoop):
    """Looks up names and authenticates on its own thread: at exit, Python has already shut executors down."""

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def _not_ours(record: logging.LogRecord) -> bool:
    return record.threadName != THREAD_NAME


class KafkaTransport:
    """Runs a `KafkaWriter` on the sender's thread."""

    def __init__(self, settings: Settings) -> None:
        # In an outage aiokafka logs thirty lines a second. The agent's own Kafka clients keep their logs.
        for name in ("", ".conn", ".cluster", ".producer.sender", ".producer.producer"):
            logging.getLogger(f"aiokafka{name}").addFilter(_not_ours)
        self._writer = KafkaWriter(settings)
        self._loop: asyncio.AbstractEventLoop | None = None

    def send(self, record: bytes) -> int:
        lines = records.unpack(record).split(b"\n")
        pairs = ((records.partition_key(orjson.loads(line)), line) for line in lines)
        self._loop = self._loop or _Loop()
        self._loop.run_until_complete(self._writer.write(pairs))
        return 0

    def close(self) -> None:
        if self._loop:
            self._loop.run_until_complete(self._writer.close())
            self._loop.close()
