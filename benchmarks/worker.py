"""A Faust worker draining a backlog from real Kafka, against ClickHouse inserting the same lines raw.

Both use chDB in the measured process, so the store's CPU time counts and the broker's does not.
"""

import asyncio
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import orjson

from benchmarks.traffic import traffic
from hushtrace.processors.pipeline import Batch, Pipeline
from hushtrace.processors.worker import run_worker
from hushtrace.producers.kafka import KafkaWriter
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store
from tests.services.kafka import KafkaCluster

EVENTS = 500_000
BLOCK = 20_000
ROUNDS = 3
Cost = tuple[float, float]


def _stopwatch() -> Callable[[], Cost]:
    cpu, wall = time.process_time(), time.perf_counter()
    return lambda: (time.process_time() - cpu, time.perf_counter() - wall)


def raw_insert(settings: Settings, lines: Path) -> Cost:
    """Into a plain table of just the fields that the events use, with no fsync."""
    events = lines.read_bytes().splitlines()
    blocks = [b"\n".join(events[start : start + BLOCK]) for start in range(0, len(events), BLOCK)]
    with Store.open(settings).client() as client:
        client.command(
            "CREATE TABLE raw ENGINE = MergeTree ORDER BY (tenant_hash, run_id, event_id) EMPTY AS "
            "SELECT * FROM format(JSONEachRow, {sample:String}) "
            "SETTINGS schema_inference_make_columns_nullable = 0",
            parameters={"sample": b"\n".join(events[:5000]).decode()},
        )
        elapsed = _stopwatch()
        for block in blocks:
            client.raw_insert("raw", insert_block=block, fmt="JSONEachRow")
        cost = elapsed()
        assert client.command("SELECT count() FROM raw") == EVENTS
    return cost


class _Counting(Pipeline):
    written = 0

    def write(self, batch: Batch) -> int:
        new = super().write(batch)
        self.written += new
        return new


def drain(settings: Settings, lines: Path) -> Cost:
    """From before the worker joins its group until every table has every event."""
    pipeline = _Counting(Store.open(settings), settings)

    async def run() -> Cost:
        elapsed = _stopwatch()
        worker = asyncio.create_task(run_worker(settings, pipeline))
        while pipeline.written < EVENTS and not worker.done():
            await asyncio.sleep(0.05)
        cost = elapsed()
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
        return cost

    cost = asyncio.run(run())
    assert pipeline.store.query("SELECT sum(events) AS n FROM agent_runs") == [{"n": EVENTS}]
    return cost


async def _publish(settings: Settings, lines: Path) -> None:
    pairs = [(records.partition_key(event), orjson.dumps(event)) for event in traffic(EVENTS)]
    lines.write_bytes(b"\n".join(line for _, line in pairs))
    await topics.ensure_topic(settings)
    writer = KafkaWriter(settings)
    for start in range(0, EVENTS, 5000):
        await writer.write(pairs[start : start + 5000])
    await writer.close()


def main() -> None:
    costs: dict[Callable[[Settings, Path], Cost], list[Cost]] = {raw_insert: [], drain: []}
    with tempfile.TemporaryDirectory() as name, KafkaCluster(Path(name) / "kafka") as kafka:
        folder = Path(name)
        settings = Settings(kafka=kafka.bootstrap, key="benchmark-" * 4)
        asyncio.run(_publish(settings, folder / "events.jsonl"))
        for turn in range(ROUNDS):
            for measure, results in costs.items():
                label = f"{measure.__name__}-{turn}"
                own = settings.model_copy(update={"data": folder / label, "group": label})
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    results.append(process.submit(measure, own, folder / "events.jsonl").result())
    raw, ours = ([EVENTS / median(times) for times in zip(*runs, strict=True)] for runs in costs.values())
    print(f"{f'{EVENTS:,} events, median of {ROUNDS}':32}{'Hushtrace':>12}{'raw insert':>12}{'ratio':>8}")
    for index, unit in enumerate(["events per CPU-second", "events per second"]):
        print(f"{unit:32}{ours[index]:12,.0f}{raw[index]:12,.0f}{ours[index] / raw[index]:8.2f}")


if __name__ == "__main__":
    main()
