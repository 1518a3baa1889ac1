"""The SDK and the writer against a real broker, over TLS with SASL."""

import asyncio
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import orjson
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.partitioner import DefaultPartitioner

from hushtrace.producers import Outbox, Producer, Relay
from hushtrace.producers.kafka import KafkaWriter
from hushtrace.producers.sender import Unavailable
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.topics import PARTITIONS, ensure_topic, positions


@pytest.fixture
def options(secure_kafka):
    options = {
        "key": "k" * 32,
        "topic": uuid.uuid4().hex,
        "kafka": secure_kafka.secure_bootstrap,
        "kafka_protocol": "SASL_SSL",
        "kafka_username": secure_kafka.username,
        "kafka_password": secure_kafka.password,
        "kafka_ca": str(secure_kafka.ca_file),
    }
    asyncio.run(ensure_topic(Settings.load(**options)))
    return options


async def read(options):
    """Every line of the topic, with its partition."""
    settings = Settings.load(**options)
    count = sum(position.end for position in await positions(settings))
    async with AIOKafkaConsumer(
        settings.topic, auto_offset_reset="earliest", **settings.kafka_options()
    ) as topic:
        found = [await topic.getone() for _ in range(count)]
    return [
        (record.partition, line) for record in found for line in records.unpack(record.value).split(b"\n")
    ]


def test_each_event_lands_where_kafkas_own_partitioner_would_put_it(options):
    with Producer(**options) as producer:
        for _ in range(100):
            with producer.run("job") as run, run.subagent("sub"):
                pass
        assert producer.flush(30)
    found, partitions = asyncio.run(read(options)), list(range(PARTITIONS))
    assert len(found) == 400
    for partition, line in found:
        assert partition == DefaultPartitioner()(
            records.partition_key(orjson.loads(line)), partitions, partitions
        )


def test_a_script_that_never_flushes_delivers_at_exit(options):
    script = f"from hushtrace.producers import Producer\nwith Producer(**{options}).run('job'): pass"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=30)
    assert len(asyncio.run(read(options))) == 2


def test_a_wrong_password_fails_the_flush_without_flooding_the_log(options, caplog):
    producer = Producer(**options | {"kafka_password": "wrong"})
    with producer.run("job"):
        pass
    assert not producer.close(0.5)
    assert [record.name for record in caplog.records] == ["hushtrace"]
    assert asyncio.run(read(options)) == []


def test_the_writer_raises_while_the_broker_is_down_and_then_recovers(options, secure_kafka):
    async def scenario():
        writer = KafkaWriter(Settings.load(**options), deadline=3)
        await asyncio.gather(*(writer.write([(b"%d" % n, b"x" * 200_000)] * 8) for n in range(3)))
        secure_kafka.kill()
        with pytest.raises(Unavailable, match="HUSHTRACE_KAFKA"):
            await writer.write([(b"key", b"lost")])
        await asyncio.to_thread(secure_kafka.start)
        await writer.write([(b"key", b"after")])
        await writer.close()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())
    assert sorted(len(line) for _, line in asyncio.run(read(options))) == [5] + [200_000] * 24


def test_the_relay_publishes_an_outbox_to_kafka(options, tmp_path):
    outbox = Outbox(**options)
    with outbox.run("job") as run, closing(sqlite3.connect(tmp_path / "agent.db")) as database:
        database.execute(Outbox.SCHEMA)
        with database, outbox.join(database, run):
            run.state(1)
    with Relay(tmp_path / "agent.db", **options) as relay:
        assert [relay.drain().events for _ in range(2)] == [2, 0]
    kinds = [orjson.loads(line)["event"] for _, line in asyncio.run(read(options))]
    assert kinds == ["run_started", "state_updated"]
