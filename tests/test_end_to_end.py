"""One scenario, recorded by the SDK, through every way to run Hushtrace."""

import asyncio
import json
import sys
import time
import uuid
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from aiokafka import AIOKafkaConsumer

from hushtrace.producers import Producer
from hushtrace.schemas import records
from tests.pipeline.harness import snapshot
from tests.services.cli import Cli
from tests.services.process import Process
from tests.services.server import Server

HUSHTRACE = Path(sys.executable).with_name("hushtrace")


def record_scenario(producer):
    with producer.run("support", tenant="acme", subject="user-17", run_id="fine") as run:
        with run.step("generate"), run.model("gpt-4o-mini", provider="openai") as call:
            call.usage(input_tokens=17_903, cache_read_tokens=17_817, output_tokens=100)
        with run.subagent("researcher", run_id="helper") as helper, helper.model("gpt-4o", provider="openai"):
            pass
    with suppress(KeyError), producer.run("support", tenant="globex", run_id="stuck") as run:
        for _ in range(8):
            with run.tool("invoice.list", arguments={"page": 1}) as call:
                call.result([])
        with run.tool("refund", arguments={"id": 7}):
            raise KeyError("a customer's words")
    assert producer.close(30)


def settled(server, events):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        if server.sql("SELECT sum(events) AS n FROM agent_runs")[0]["n"] == events and server.get("findings"):
            break
        time.sleep(0.2)
    return snapshot(server.sql)


def cli(server, *words):
    return json.loads(Cli(server.env).out(*words, "--json"))


def test_sdk_to_kafka_to_faust_to_clickhouse_and_the_same_rows_without_kafka(kafka, clickhouse_url, tmp_path):
    name = f"e2e_{uuid.uuid4().hex}"
    cluster = Server(
        tmp_path / "cluster", kafka=kafka, topic=name, group=name, clickhouse=clickhouse_url, database=name
    )
    worker = Process(
        ["env", *(f"{k}={v}" for k, v in cluster.env.items()), HUSHTRACE, "worker"],
        tmp_path / "log",
        ready="Reading topic",
    )
    with cluster:
        worker.start()
        try:
            producer = Producer(cluster.settings)
            record_scenario(producer)
            expected = settled(cluster, producer.stats().recorded)
        finally:
            worker.kill()

        runs = {run["run_id"]: run for run in cli(cluster, "runs")}
        fields = ("status", "model_calls", "tool_calls", "failed_tool_calls", "loop", "usage_complete")
        assert {id: tuple(run[field] for field in fields) for id, run in runs.items()} == {
            "fine": ("ok", 1, 0, 0, False, True),
            "helper": ("ok", 1, 0, 0, False, False),
            "stuck": ("error", 0, 9, 1, True, True),
        }
        [costs] = cli(cluster, "costs")
        cost = (86 * Decimal("0.15") + 17_817 * Decimal("0.075") + 100 * Decimal("0.6")) / 10**6
        assert (Decimal(costs["cost_usd"]), costs["calls_without_usage"]) == (cost, 1)
        assert [(found["rule"], found["run_id"]) for found in cli(cluster, "findings")] == [("loop", "stuck")]

    sent = b"\n".join(map(records.unpack, read_topic(kafka, name)))
    assert b"customer" not in sent and b"user-17" not in sent
    for label, store in {"chdb": {}, "http": {"clickhouse": clickhouse_url, "database": f"{name}_2"}}.items():
        with Server(tmp_path / label, **store) as embedded:
            embedded.http.post("/v1/events", content=sent).raise_for_status()
            assert snapshot(embedded.sql) == expected, label


def read_topic(kafka, topic):
    async def read():
        async with AIOKafkaConsumer(topic, bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
            ends, values = await consumer.end_offsets(list(consumer.assignment())), []
            while len(values) < sum(ends.values()):
                values.append((await consumer.getone()).value)
            return values

    return asyncio.run(read())
