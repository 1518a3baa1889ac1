"""The compacted topic that carries tombstones to every worker, and to any system downstream."""

import asyncio
import logging
from collections.abc import Collection
from hashlib import sha256

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from hushtrace.schemas.settings import Settings
from hushtrace.sinks import topics
from hushtrace.sinks.tombstones import Tombstone

log = logging.getLogger(__name__)


async def publish(settings: Settings, tombstones: Collection[Tombstone]) -> None:
    """Return once every replica has them."""
    async with (
        topics.answering(settings),
        AIOKafkaProducer(acks="all", **settings.kafka_options()) as producer,
    ):
        name = topics.tombstone_topic(settings)
        sent = [await producer.send(name, t.line(), _key(t), partition=0) for t in tombstones]
        await asyncio.gather(*sent)


def _key(tombstone: Tombstone) -> bytes:
    """A later expiry replaces an earlier one of the same purpose. Nothing replaces an erasure."""
    tenant, kind, target, _, _, job = tombstone
    return sha256(f"{tenant} {kind} {job} {target}".encode()).hexdigest()[:32].encode()


class Reader:
    """Reads the topic from its start, in no group. It connects when it is first asked."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._partition = TopicPartition(topics.tombstone_topic(settings), 0)
        self._consumer: AIOKafkaConsumer | None = None
        self._next = 0
        self._unread: list[Tombstone] = []

    async def close(self) -> None:
        if self._consumer:
            await self._consumer.stop()

    async def new(self) -> list[Tombstone]:
        """All that were published before this call and not yet returned. Raises `KafkaUnavailable`."""
        async with topics.answering(self._settings):
            consumer = self._consumer or await self._connect()
            end = (await consumer.end_offsets([self._partition]))[self._partition]
        while self._next < end:
            async with topics.answering(self._settings):
                for record in (await consumer.getmany(timeout_ms=1000)).get(self._partition, ()):
                    self._take(record.value, record.offset)
                self._next = await consumer.position(self._partition)
        found, self._unread = self._unread, []
        return found

    async def _connect(self) -> AIOKafkaConsumer:
        # A question about the end offsets waits behind a fetch on the same connection.
        options = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "fetch_max_wait_ms": 50}
        consumer = AIOKafkaConsumer(**self._settings.kafka_options(), **options)
        try:
            await consumer.start()
        except BaseException:
            await consumer.stop()
            raise
        consumer.assign([self._partition])
        self._consumer = consumer
        return consumer

    def _take(self, value: bytes | None, offset: int) -> None:
        try:
            self._unread.append(Tombstone.read(value or b""))
        except (ValueError, TypeError, LookupError):
            log.warning("Record %d of %s is no tombstone", offset, self._partition.topic)


async def read_all(settings: Settings) -> list[Tombstone]:
    await topics.ensure_topic(settings)
    reader = Reader(settings)
    try:
        return await reader.new()
    finally:
        await reader.close()
