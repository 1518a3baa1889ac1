import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from hushtrace.queries import Scope
from hushtrace.server.alerts import AlertWatch
from hushtrace.sinks import topics
from hushtrace.sinks.control import Control
from tests.server.calls import unique


def test_lag_that_nears_the_topics_retention_raises_one_alert(world, kafka):
    settings = world.settings.model_copy(
        update={"kafka": kafka, "topic": unique("lag"), "group": unique("g")}
    )
    parts = {"store": world.store, "control": Control(world.store), "queries": world.queries}
    watch = AlertWatch(SimpleNamespace(settings=settings, **parts))

    async def alerts_after(hours):
        watch.clock = lambda: datetime.now(UTC) + timedelta(hours=hours)
        await watch.watch_kafka()
        return [finding.evidence for finding in world.queries.findings(Scope(), rule="alert")]

    async def story():
        await topics.ensure_topic(settings)
        async with AIOKafkaProducer(**settings.kafka_options()) as producer:
            for partition in (3, 3, 7):
                await producer.send_and_wait(settings.topic, b"{}", partition=partition)
        assert await alerts_after(35) == []
        [alert] = await alerts_after(37)
        assert (alert["alert"], alert["records"], alert["retention_seconds"]) == ("kafka-lag", 3, 72 * 3600)
        assert await alerts_after(38) == [alert]
        async with AIOKafkaConsumer(group_id=settings.group, **settings.kafka_options()) as worker:
            ends = {TopicPartition(settings.topic, 3): 2, TopicPartition(settings.topic, 7): 1}
            worker.assign(list(ends))
            await worker.commit(ends)
        await alerts_after(39)
        assert not parts["control"].read("episode")["episode"]["kafka-lag"]["firing"]

    asyncio.run(story())
