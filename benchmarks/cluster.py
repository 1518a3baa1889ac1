"""Real `hushtrace worker` processes on Apache Kafka, with the store in a process of its own."""

import asyncio
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import orjson

from benchmarks.traffic import Event, traffic
from hushtrace.producers.kafka import KafkaWriter
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store
from tests.services.clickhouse import ClickHouseServer
from tests.services.kafka import KafkaCluster
from tests.services.process import HOST, Process, free_ports
from tests.services.server import KEY

Pairs = list[tuple[bytes, bytes]]
"""Partition keys and lines."""
_IDS = re.compile(rb'("run_id":"run_|"trace_id":"|"chatcmpl-)....')
_REQUEST = 5000


def pairs(events: Iterable[Event]) -> Pairs:
    return [(records.partition_key(event), orjson.dumps(event)) for event in events]


class Block:
    """About `count` events of whole runs. Each copy has its own ids, and costs far less than new traffic."""

    def __init__(self, count: int) -> None:
        events = list(traffic(count))
        finished = {event["run_id"] for event in events if event["event"] == "run_finished"}
        self._keys, lines = zip(*pairs(e for e in events if e["run_id"] in finished), strict=True)
        self._text = _IDS.sub(rb"\1@@@@", b"\n".join(lines))

    def copy(self, number: int) -> Pairs:
        text = self._text.replace(b"@@@@", b"%04x" % (0x1000 + number))
        return list(zip(self._keys, text.split(b"\n"), strict=True))


def publish(settings: Settings, lines: Pairs) -> None:
    async def send() -> None:
        writer = KafkaWriter(settings)
        for start in range(0, len(lines), _REQUEST):
            await writer.write(lines[start : start + _REQUEST])
        await writer.close()

    asyncio.run(send())


class Worker(Process):
    def __init__(self, log: Path, settings: Settings) -> None:
        [port] = free_ports(1)
        self._http = httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False)
        given = settings.model_dump(
            include={"key", "kafka", "topic", "group", "clickhouse", "database", "data"}
        )
        inherited = [f"-u{name}" for name in os.environ if name.startswith("HUSHTRACE_")]
        variables = [f"HUSHTRACE_{name.upper()}={value}" for name, value in given.items()]
        command = [Path(sys.executable).with_name("hushtrace"), "worker", "--port", port]
        super().__init__(["env", *inherited, *variables, *command], log, ready="Reading topic")

    def written(self) -> int:
        """The events that it has stored for the first time."""
        if not self.running:
            raise RuntimeError(f"The worker ended:\n{self.log.read_text()[-3000:]}")
        counts = dict(
            re.findall(r"^hushtrace_worker_(\w+)_total (.+)", self._http.get("/metrics").text, re.M)
        )
        assert not float(counts["dead_letters"])
        return int(float(counts["events"]) - float(counts["redelivered_events"]))


@contextmanager
def services(folder: Path) -> Iterator[tuple[Settings, ClickHouseServer]]:
    with KafkaCluster(folder / "kafka") as kafka, ClickHouseServer(folder / "store") as store:
        settings = Settings(key=KEY, kafka=kafka.bootstrap, clickhouse=store.url, data=folder)
        asyncio.run(topics.ensure_topic(settings))
        yield settings, store


@contextmanager
def workers(settings: Settings, count: int) -> Iterator[list[Worker]]:
    Store.open(settings).close()
    started = [Worker(settings.data / f"worker-{number}.log", settings) for number in range(count)]
    with ExitStack() as stack:
        for worker in started:
            worker.launch()
            stack.callback(worker.kill)
        for worker in started:
            worker.wait_ready()
        yield started
