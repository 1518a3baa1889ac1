"""The Faust worker on real Kafka, writing to ClickHouse over HTTP."""

import asyncio
import contextlib
import json
import threading
import uuid

import clickhouse_connect
import httpx
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from faust.transport.consumer import Consumer
from prometheus_client import CollectorRegistry

from hushtrace.processors import faust_app, worker
from hushtrace.processors.metrics import WorkerMetrics, endpoint
from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store, StoreUnavailable
from tests.services.clickhouse import ClickHouseServer
from tests.services.process import HOST, free_ports
from tests.services.server import Server


def settings_for(kafka, clickhouse, **more):
    name = f"test_{uuid.uuid4().hex}"
    return Settings.load(
        kafka=kafka, topic=name, group=name, clickhouse=clickhouse, database=name, key="k" * 32, **more
    )


@pytest.fixture
def settings(kafka, clickhouse_url):
    return settings_for(kafka, clickhouse_url)


class WatchedPipeline(Pipeline):
    """The real pipeline, noting its writes. They wait while `gate` is closed."""

    def __init__(self, settings):
        super().__init__(Store.open(settings), settings)
        self.sizes, self.refusals, self.gate = [], 0, threading.Event()
        self.gate.set()

    def write(self, batch):
        self.gate.wait(60)
        try:
            new = super().write(batch)
        except StoreUnavailable:
            self.refusals += 1
            raise
        self.sizes.append(len(batch))
        return new


def event(number):
    fields = {
        "event": "tool_call_completed",
        "schema_version": 3,
        "run_id": f"run_{number}",
        "tool": "search",
    }
    return json.dumps(fields).encode()


async def send(settings, values, partition=None, **options):
    await topics.ensure_topic(settings)
    async with AIOKafkaProducer(**settings.kafka_options(), enable_idempotence=True, **options) as producer:
        await asyncio.gather(*[await producer.send(settings.topic, v, b"\xff", partition) for v in values])


@contextlib.asynccontextmanager
async def running(settings, pipeline, metrics=None):
    async with asyncio.timeout(90), asyncio.TaskGroup() as group:
        task = group.create_task(worker.run_worker(settings, pipeline, metrics))
        yield
        task.cancel()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def lag(settings):
    return sum(position.lag for position in await topics.positions(settings))


async def drained(settings):
    while await lag(settings):
        await asyncio.sleep(0.2)


def column(url, settings, query):
    client = clickhouse_connect.get_client(dsn=url, database=settings.database)
    return sorted(row[0] for row in client.query(query).result_rows)


def assert_runs_stored(url, settings, count):
    assert column(url, settings, "SELECT run_id FROM agent_events") == sorted(
        f"run_{n}" for n in range(count)
    )


def test_a_store_outage_commits_nothing_and_loses_nothing(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "DRAIN_SECONDS", 1)

    async def scenario(server, settings):
        first = WatchedPipeline(settings)
        await send(settings, map(event, range(10)))
        async with running(settings, first):
            await drained(settings)
            server.kill()
            await send(settings, map(event, range(10, 200)))
            await until(lambda: first.refusals >= 5)
            assert await lag(settings) == 190
            server.start()
            await drained(settings)
            server.kill()
            await send(settings, map(event, range(200, 300)))
            refusals = first.refusals
            await until(lambda: first.refusals > refusals)
        # The worker was stopped during the second outage.
        assert await lag(settings) == 100
        server.start()
        async with running(settings, WatchedPipeline(settings)):
            await drained(settings)

    with ClickHouseServer(tmp_path) as server:
        settings = settings_for(kafka, server.url)
        asyncio.run(scenario(server, settings))
        assert_runs_stored(server.url, settings, 300)


def test_a_poison_record_is_a_dead_letter_and_its_neighbours_are_stored(settings, clickhouse_url):
    broken_zstd = b"\x28\xb5\x2f\xfd" + b"\xff" * 20

    async def scenario():
        await send(settings, [event(0), b"\xff{no", broken_zstd, None, b"", event(1)], partition=2)
        for number, codec in enumerate(["gzip", "lz4", "snappy", "zstd"], 2):
            await send(settings, [event(number)], compression_type=codec)
        async with running(settings, WatchedPipeline(settings)):
            await drained(settings)

    asyncio.run(scenario())
    assert_runs_stored(clickhouse_url, settings, 6)
    sources = column(clickhouse_url, settings, "SELECT DISTINCT source FROM dead_letters")
    assert sources == [f"{settings.topic}/2/1", f"{settings.topic}/2/2"]


def test_metrics_show_health_lag_redelivery_drops_and_dead_letters(settings, monkeypatch):
    monkeypatch.setattr(worker, "PROBE_SECONDS", 0.2)
    metrics, pipeline = WorkerMetrics(CollectorRegistry()), WatchedPipeline(settings)
    pipeline.gate.clear()
    drops = b'{"event": "events_dropped", "run_id": "run_0", "dropped_events": 7}'

    def value(name, **labels):
        return metrics.registry.get_sample_value(f"hushtrace_worker_{name}", labels)

    async def scenario(http):
        assert (http.get("/healthz").status_code, value("healthy")) == (503, 0)
        await send(settings, [event(0), event(1), drops, b"{no"], partition=2)
        async with running(settings, pipeline, metrics):
            await until(lambda: value("lag_records", partition="2") == 4 and value("healthy"))
            assert http.get("/healthz").status_code == 200
            pipeline.gate.set()
            await until(lambda: value("lag_records", partition="2") == 0)
            await send(settings, [event(0), event(1), event(2)], partition=2)
            await drained(settings)

    with endpoint(metrics, HOST, 0) as url, httpx.Client(base_url=url, trust_env=False) as http:
        asyncio.run(scenario(http))
        page = http.get("/metrics").text
    counts = {"events": 6, "redelivered_events": 2, "producer_dropped_events": 7, "dead_letters": 1}
    for name, count in counts.items():
        assert f"hushtrace_worker_{name}_total {count}.0" in page


def test_workers_on_one_host_share_no_port_and_a_chosen_port_is_never_changed(monkeypatch):
    ports, metrics = free_ports(2), WorkerMetrics(CollectorRegistry())
    monkeypatch.setattr("hushtrace.processors.metrics.DEFAULT_PORTS", ports)
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(endpoint(metrics, HOST, None)) for _ in range(3)]
        assert urls[:2] == [f"http://{HOST}:{port}" for port in ports]
        assert len(set(urls)) == 3
        with pytest.raises(ConfigurationError, match="--port"):
            stack.enter_context(endpoint(metrics, HOST, ports[0]))


def test_a_server_that_hosts_the_worker_shows_its_metrics(settings, tmp_path):
    def stored():
        return "hushtrace_worker_events_total 1.0" in server.http.get("/metrics").text

    with Server(tmp_path, kafka=settings.kafka, topic=settings.topic, group=settings.group) as server:
        server.http.post("/v1/events", content=event(0)).raise_for_status()
        asyncio.run(asyncio.wait_for(until(stored), 60))


def test_a_backlog_comes_in_bounded_batches_and_never_pauses_a_partition(settings, monkeypatch):
    paused, pressure = [], []
    monkeypatch.setattr(Consumer, "on_buffer_full", lambda _, partition: paused.append(partition))
    monkeypatch.setattr("faust.Monitor.on_topic_buffer_full", lambda _, partition: pressure.append(partition))
    monkeypatch.setattr(worker, "BATCH_BYTES", 100 * len(event(100)))
    pipeline = WatchedPipeline(settings)
    pipeline.gate.clear()

    async def scenario():
        await send(settings, map(event, range(100, 700)))
        async with running(settings, pipeline):
            await until(lambda: pressure)
            pipeline.gate.set()
            await drained(settings)

    asyncio.run(scenario())
    assert not paused
    assert (max(pipeline.sizes), sum(pipeline.sizes)) == (100, 600)


def test_an_unexpected_error_ends_the_worker_and_commits_nothing(settings):
    pipeline = WatchedPipeline(settings)
    pipeline.write = lambda batch: 1 / 0
    asyncio.run(send(settings, map(event, range(5))))
    with pytest.raises(ZeroDivisionError):
        asyncio.run(worker.run_worker(settings, pipeline))
    assert asyncio.run(lag(settings)) == 5


def test_a_worker_that_has_dropped_out_of_its_group_fails(settings, monkeypatch):
    monkeypatch.setattr(faust_app, "POLL_INTERVAL_SECONDS", 1)
    monkeypatch.setattr(worker, "ABSENT_SECONDS", 6)
    monkeypatch.setattr(worker, "BATCH_RECORDS", 100)
    pipeline = WatchedPipeline(settings)
    pipeline.gate.clear()

    async def scenario():
        await send(settings, map(event, range(500)))
        async with running(settings, pipeline):
            while not await topics.members(settings):
                await asyncio.sleep(0.2)
            while await topics.members(settings):
                await asyncio.sleep(0.2)
            pipeline.gate.set()
            await asyncio.Future()

    with pytest.RaisesGroup(pytest.RaisesExc(worker.WorkerFailed, match="out of its consumer group")):
        asyncio.run(scenario())
    assert pipeline.gate.is_set()


def test_the_topic_is_created_once_and_an_existing_one_is_kept(kafka):
    async def scenario(ours, theirs):
        await asyncio.gather(topics.ensure_topic(ours), topics.ensure_topic(ours))
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        await admin.start()
        await admin.create_topics([NewTopic(theirs.topic, 2, 1)])
        await admin.close()
        await topics.ensure_topic(theirs)
        return len(await topics.positions(ours)), len(await topics.positions(theirs))

    assert asyncio.run(scenario(settings_for(kafka, None), settings_for(kafka, None))) == (12, 2)


def test_a_refused_topic_is_an_error(kafka, monkeypatch):
    monkeypatch.setattr(topics, "PARTITIONS", 0)
    with pytest.raises(topics.KafkaUnavailable, match="InvalidPartitions"):
        asyncio.run(topics.ensure_topic(settings_for(kafka, None)))


def test_an_absent_broker_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(topics.KafkaUnavailable, match=address):
        asyncio.run(topics.positions(settings_for(address, None)))


@pytest.mark.parametrize(
    ("kafka", "missing"), [(None, "HUSHTRACE_KAFKA"), ("127.0.0.1:1", "HUSHTRACE_CLICKHOUSE")]
)
def test_the_command_says_which_service_it_lacks(kafka, missing):
    with pytest.raises(SystemExit, match=missing):
        worker.main(settings_for(kafka, None))
