"""The events topic: creating it, and reading how far the workers have come."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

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


async def ensure_topic(settings: Settings) -> None:
    """Create the events topic, and wait until it can be used. An existing one is left as it is."""
    async with _admin(settings) as admin:
        if not await _partitions(admin, settings.topic):
            copies = min(3, len((await admin.describe_cluster())["brokers"]))
            config = _CONFIG | {"min.insync.replicas": str(max(1, copies - 1))}
            reply = await admin.create_topics(
                [NewTopic(settings.topic, PARTITIONS, copies, topic_configs=config)]
            )
            [(_, code, reason)] = reply.topic_errors
            if code != errors.TopicAlreadyExistsError.errno:
                _check(code, reason)
            # Brokers learn of a new topic a moment after the controller.
            while not await _partitions(admin, settings.topic):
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


async def members(settings: Settings) -> list[str]:
    """The client ids of the workers that Kafka counts as alive."""
    async with _admin(settings) as admin:
        [reply] = await admin.describe_consumer_groups(
            [settings.group], await _coordinator(admin, settings.group)
        )
        [group] = reply.to_object()["groups"]
        _check(group["error_code"], f"group {settings.group}")
        return [member["client_id"] for member in group["members"]]


@asynccontextmanager
async def _admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """An admin client. Any failure of Kafka inside the block becomes KafkaUnavailable."""
    admin = AIOKafkaAdminClient(**settings.kafka_options())
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await admin.start()
            yield admin
    except (errors.KafkaError, OSError) as error:
        cause = str(error) or "no answer in time"
        raise KafkaUnavailable(f"Kafka at {settings.kafka} (HUSHTRACE_KAFKA): {cause}") from error
    finally:
        await admin.close()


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
