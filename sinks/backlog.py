"""How near the events that no worker has stored are to being deleted by Kafka."""

from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from hushtrace.schemas.settings import Settings
from hushtrace.sinks import topics

_FETCH_MS = 3000


class Backlog(NamedTuple):
    records: int
    oldest_ms: int | None
    """When Kafka received the oldest of them, in Unix milliseconds."""
    retention_ms: int
    """Negative if the topic keeps records for ever."""


async def backlog(settings: Settings) -> Backlog:
    """Joins no group, so it disturbs no worker. Raises `KafkaUnavailable`."""
    waiting = {
        TopicPartition(settings.topic, p.partition): p for p in await topics.positions(settings) if p.lag
    }
    if not waiting:
        return Backlog(0, None, -1)
    limits = await topics.limits(settings)
    async with topics.answering(settings):
        times = []
        async with AIOKafkaConsumer(**settings.kafka_options(), auto_offset_reset="earliest") as consumer:
            consumer.assign(list(waiting))
            for partition, position in waiting.items():
                consumer.seek(partition, position.end - position.lag)
            for partition in waiting:
                found = await consumer.getmany(partition, timeout_ms=_FETCH_MS, max_records=1)
                consumer.pause(partition)
                times += [record.timestamp for record in found.get(partition, ())]
    return Backlog(sum(p.lag for p in waiting.values()), min(times, default=None), limits["retention.ms"])
