"""The topics: creating them, reading how far the workers have come, and cutting off what they have stored."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from hushtrace.schemas.settings import Settings

PARTITIONS = 12
TIMEOUT_SECONDS = 20
_HOUR_MS = 3_600_000
# Kafka cannot remove one subject, and expires only closed segments: both stay short.
_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(72 * _HOUR_MS),
    "segment.ms": str(_HOUR_MS),
    "segment.bytes": str(128 << 20),
    # A record's timestamp is its time of receipt, so no producer's clock sets it or delays its expiry.
    "message.timestamp.type": "LogAppendTime",
}


class KafkaUnavailable(Exception):
    """Kafka did not answer, or refused. The message names the cause."""


@dataclass(frozen=True)
class Position:
    """A partition's offsets. `committed` is the next one to store, or None before the first commit."""

    partition: int
    start: int
    committed: int | None
    end: int

    @property
    def lag(self) -> int:
        """Records in Kafka that no worker has stored yet."""
        return max(0, self.end - max(self.start, self.committed or 0))


def tombstone_topic(settings: Settings) -> str:
    return f"{settings.topic}.tombstones"


async def ensure_topic(settings: Settings) -> None:
    """Create the two topics, and wait until they can be used. Existing ones are left as they are."""
    async with _admin(settings) as admin:
        await _ensure(admin, settings.topic, PARTITIONS, _CONFIG)
        await _ensure(admin, tombstone_topic(settings), 1, {"cleanup.policy": "compact"})


async def _ensure(admin: AIOKafkaAdminClient, topic: str, partitions: int, config: dict[str, str]) -> None:
    if await _partitions(admin, topic):
        return
    copies = min(3, len((await admin.describe_cluster())["brokers"]))
    config = config | {"min.insync.replicas": str(max(1, copies - 1))}
    reply = await admin.create_topics([NewTopic(topic, partitions, copies, topic_configs=config)])
    [(_, code, reason)] = reply.topic_errors
    if code != errors.TopicAlreadyExistsError.errno:
        _check(code, reason)
    # Brokers learn of a new topic a moment after the controller.
    while not await _partitions(admin, topic):
        await asyncio.sleep(0.05)


async def positions(settings: Settings) -> list[Position]:
    """The workers' position in each partition. Joins no group, so it disturbs no worker."""
    async with _admin(settings) as admin:
        partitions = await _partitions(admin, settings.topic)
        if not partitions:
            raise KafkaUnavailable(
                f"Kafka has no topic {settings.topic}: `hushtrace serve` or `worker` creates it"
            )
        coordinator = await _coordinator(admin, settings.group)
        stored = await admin.list_consumer_group_offsets(settings.group, coordinator, partitions)
        async with AIOKafkaConsumer(**settings.kafka_options()) as consumer:
            starts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
    committed = {tp: entry.offset for tp, entry in stored.items() if entry.offset >= 0}
    return [Position(tp.partition, starts[tp], committed.get(tp), ends[tp]) for tp in partitions]


async def committed_past_end(settings: Settings, stalled_seconds: float) -> list[Position]:
    """Note where each partition ends, wait until the workers have committed that far, and return the note."""
    noted = now = await positions(settings)
    least, moved = math.inf, time.monotonic()
    while behind := sum(replace(at, end=then.end).lag for at, then in zip(now, noted, strict=False)):
        if behind < least:
            least, moved = behind, time.monotonic()
        elif time.monotonic() - moved > stalled_seconds:
            raise KafkaUnavailable(f"The workers have yet to store {behind:,} records; is one running?")
        await asyncio.sleep(0.2)
        now = await positions(settings)
    return noted


async def truncate(settings: Settings) -> dict[int, int]:
    """Delete the records that the workers have committed. Returns where each partition starts afterwards."""
    cuts = {
        TopicPartition(settings.topic, at.partition): RecordsToDelete(at.committed)
        for at in await positions(settings)
        if at.committed and at.committed > at.start
    }
    if cuts:
        async with _admin(settings) as admin:
            await admin.delete_records(cuts)
    return {at.partition: at.start for at in await positions(settings)}


async def limits(settings: Settings) -> dict[str, int]:
    """The events topic's `retention.ms`, which is negative if there is none, and `segment.ms`."""
    asked = ConfigResource(
        ConfigResourceType.TOPIC, settings.topic, dict.fromkeys(("retention.ms", "segment.ms"))
    )
    async with _admin(settings) as admin:
        [reply] = await admin.describe_configs([asked])
        [(code, reason, _, _, entries)] = reply.resources
        _check(code, reason)
    return {name: int(value) for name, value, *_ in entries}


async def members(settings: Settings) -> list[str]:
    """The client ids of the workers that Kafka counts as alive."""
    async with _admin(settings) as admin:
        while True:
            coordinator = await _coordinator(admin, settings.group)
            [reply] = await admin.describe_consumer_groups([settings.group], coordinator)
            [group] = reply.to_object()["groups"]
            # On a new cluster, the coordinator is named before it is ready.
            if not errors.for_code(group["error_code"]).retriable:
                break
            await asyncio.sleep(0.1)
        _check(group["error_code"], f"group {settings.group}")
        return [member["client_id"] for member in group["members"]]


@asynccontextmanager
async def _admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """An admin client. Any failure of Kafka inside the block becomes KafkaUnavailable."""
    admin = AIOKafkaAdminClient(**settings.kafka_options())
    try:
        async with answering(settings):
            await admin.start()
            yield admin
    finally:
        await admin.close()


@asynccontextmanager
async def answering(settings: Settings) -> AsyncIterator[None]:
    """Turns a failure of Kafka inside the block, or a long silence, into KafkaUnavailable."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except (errors.KafkaError, OSError) as error:
        cause = str(error) or "no answer in time"
        raise KafkaUnavailable(f"Kafka at {settings.kafka} (HUSHTRACE_KAFKA): {cause}") from error


async def _partitions(admin: AIOKafkaAdminClient, topic: str) -> list[TopicPartition]:
    # A broker with auto-creation would create a topic that is asked for by name, with its own defaults.
    found = (entry for entry in await admin.describe_topics() if entry["topic"] == topic)
    return sorted(TopicPartition(topic, part["partition"]) for entry in found for part in entry["partitions"])


async def _coordinator(admin: AIOKafkaAdminClient, group: str) -> int:
    # A new cluster has no coordinator until it has made its offsets topic, which the first question sets off.
    while True:
        with suppress(errors.GroupCoordinatorNotAvailableError):
            return int(await admin.find_coordinator(group))
        await asyncio.sleep(0.1)


def _check(code: int, about: str) -> None:
    """Admin calls report a failure as a code in their reply, without raising."""
    if code:
        raise errors.for_code(code)(about)
