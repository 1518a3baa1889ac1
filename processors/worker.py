"""Drives the pipeline from Kafka. An offset is committed only after its record is stored."""

import asyncio
import logging
import os
import signal
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import faust
from prometheus_client import CollectorRegistry, ProcessCollector

from hushtrace.processors.faust_app import build_app
from hushtrace.processors.metrics import WorkerMetrics, endpoint
from hushtrace.processors.pipeline import Batch, Pipeline, tune_collector
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.sinks import tombstone_topic, topics
from hushtrace.sinks.store import Store, StoreUnavailable

log = logging.getLogger(__name__)

# About 40,000 events. A batch passes this by one record at most.
BATCH_BYTES = 24 << 20
BATCH_RECORDS = 20_000
LINGER_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 5.0
# Longer than a rebalance may take.
ABSENT_SECONDS = 90.0
PROBE_SECONDS = 5.0
DRAIN_SECONDS = 10.0
CLOSE_SECONDS = 5.0


class WorkerFailed(Exception):
    """The worker cannot go on. Nothing is lost: a new process resumes at the committed offsets."""


class _Inbox:
    """The next batch, which fills while the one before it is written."""

    def __init__(self) -> None:
        self._events: list[faust.Event] = []
        self._bytes = 0
        self._due = 0.0
        self._started, self._full, self._taken = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def add(self, event: faust.Event) -> None:
        """Keep a record, then wait while the batch is full."""
        if not self._events:
            self._due = asyncio.get_running_loop().time() + LINGER_SECONDS
            self._started.set()
        self._events.append(event)
        self._bytes += records.unpacked_size(event.message.value or b"")
        if self._bytes >= BATCH_BYTES or len(self._events) >= BATCH_RECORDS:
            self._full.set()
            self._taken.clear()
            await self._taken.wait()

    async def take(self) -> list[faust.Event]:
        """Wait until the batch is full or its first record is due."""
        await self._started.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._due):
                await self._full.wait()
        events, self._events, self._bytes = self._events, [], 0
        self._started.clear()
        self._full.clear()
        self._taken.set()
        return events


class _Worker:
    def __init__(self, settings: Settings, pipeline: Pipeline, metrics: WorkerMetrics, datadir: str) -> None:
        self._settings = settings
        self._pipeline = pipeline
        self._inbox = _Inbox()
        self._app = build_app(settings, datadir, self._inbox.add, lambda: asyncio.to_thread(pipeline.forget))
        self._metrics = metrics
        self._tombstones = tombstone_topic.Reader(settings)
        self._reading = asyncio.Lock()

    async def run(self) -> None:
        writer = asyncio.create_task(self._write_batches())
        tasks = [writer, asyncio.create_task(self._consume()), asyncio.create_task(self._watch())]
        try:
            # Each of them ends only by failing.
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            failed.pop().result()
        finally:
            await self._stop(writer)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.wait([asyncio.create_task(self._tombstones.close())], timeout=1)

    async def _consume(self) -> None:
        await self._app.start()
        await self._app.wait_until_stopped()
        reason = self._app.crash_reason
        raise WorkerFailed(f"The Kafka consumer stopped: {type(reason).__name__}") from reason

    async def _write_batches(self) -> None:
        while True:
            events = await self._inbox.take()
            await self._store([_record(event.message) for event in events])
            for event in events:
                event.ack()

    async def _store(self, received: list[tuple[str, bytes, datetime]]) -> None:
        batch = await asyncio.to_thread(self._pipeline.intake.records, received)
        metrics, pause = self._metrics, 0.1
        while True:
            try:
                await self._read_tombstones()
                new = await asyncio.to_thread(self._pipeline.write, batch)
                break
            except topics.KafkaUnavailable as error:
                log.warning("%d events wait for the tombstones: %s", len(batch), error)
                await asyncio.sleep(1)
            except StoreUnavailable as error:
                metrics.store_problem = str(error)
                metrics.store_failures.inc()
                log.warning("%d events wait for the store; next try in %.1f s: %s", len(batch), pause, error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_RETRY_SECONDS)
        # A second try meets the rows of the first, which Kafka did not deliver twice.
        metrics.stored(batch, redelivered=0 if metrics.store_problem else len(batch) - new)
        metrics.store_problem = None

    async def _read_tombstones(self) -> bool:
        """Read their topic to its end, and say whether any were new."""
        async with self._reading:
            new = await self._tombstones.new()
            self._pipeline.tombstones.add(new)
        return bool(new)

    async def _watch(self) -> None:
        """Fail once Kafka has dropped this worker for good: Faust stays alive then, and never rejoins."""
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < ABSENT_SECONDS:
            await asyncio.sleep(1 if self._metrics.kafka_problem else PROBE_SECONDS)
            # A restart would not mend an outage of the store.
            if not await self._is_left_out() or self._metrics.store_problem:
                last_seen = time.monotonic()
        raise WorkerFailed(f"The worker has been out of its consumer group for {ABSENT_SECONDS:.0f} s")

    async def _is_left_out(self) -> bool:
        """Whether Kafka answers and this worker has no place in its group. Updates health and lag."""
        try:
            members = await topics.members(self._settings)
            self._metrics.show_lag(await topics.positions(self._settings))
            if await self._read_tombstones():
                # An idle worker lets go of erased runs too.
                with suppress(StoreUnavailable):
                    await asyncio.to_thread(self._pipeline.write, Batch())
        except topics.KafkaUnavailable as error:
            if self._metrics.kafka_problem != str(error):
                log.warning("%s", error)
            self._metrics.kafka_problem = str(error)
            self._metrics.hide_lag()
            return False
        left_out = self._app.conf.broker_client_id not in members or self._app.rebalancing
        self._metrics.kafka_problem = "The worker waits for its consumer group" if left_out else None
        return bool(left_out)

    async def _stop(self, writer: asyncio.Task[None]) -> None:
        """Store and commit what is in hand, within a deadline: Faust alone would wait for ever."""
        stopping = asyncio.create_task(self._app.stop())
        await asyncio.wait([stopping, writer], timeout=DRAIN_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        writer.cancel()
        # What is still unacknowledged stays uncommitted, for the next worker.
        self._app.consumer.unacked.clear()
        await asyncio.wait([stopping], timeout=CLOSE_SECONDS)


def _record(message: faust.types.Message) -> tuple[str, bytes, datetime]:
    # On a topic that someone else created, the timestamp is whatever the producer claims.
    now = time.time()
    seconds = message.timestamp if 0 < (message.timestamp or 0) < now else now
    source = f"{message.topic}/{message.partition}/{message.offset}"
    return source, message.value or b"", datetime.fromtimestamp(seconds, UTC)


async def run_worker(settings: Settings, pipeline: Pipeline, metrics: WorkerMetrics | None = None) -> None:
    """Store the topic's records until cancelled, waiting out store outages.

    After any exception the caller must end the process. Call `exit_within` first: a consumer thread that
    cannot reach Kafka would keep the interpreter alive.
    """
    await topics.ensure_topic(settings)
    tune_collector()
    with tempfile.TemporaryDirectory(prefix="hushtrace-worker-") as datadir:
        await _Worker(settings, pipeline, metrics or WorkerMetrics(CollectorRegistry()), datadir).run()


def exit_within(seconds: float) -> None:
    """End the process by force, with status 1, unless it ends by itself in time."""
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()


def main(settings: Settings, host: str = "127.0.0.1", port: int | None = None) -> None:
    """Run a worker as this process until SIGTERM or Ctrl-C, or raise SystemExit with the reason."""
    if not settings.kafka:
        raise SystemExit(
            "A worker reads from Kafka: set HUSHTRACE_KAFKA. Without Kafka, `hushtrace serve` is enough."
        )
    if not settings.clickhouse:
        raise SystemExit(
            "A worker needs a ClickHouse server: set HUSHTRACE_CLICKHOUSE. "
            "The embedded store belongs to one process, so with it `hushtrace serve` runs the worker itself."
        )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    metrics = WorkerMetrics(CollectorRegistry())
    ProcessCollector(registry=metrics.registry)
    try:
        with endpoint(metrics, host, port) as url:
            log.info("Metrics are at %s/metrics", url)
            asyncio.run(_run_until_signalled(settings, Pipeline(Store.open(settings), settings), metrics))
    except (StoreUnavailable, topics.KafkaUnavailable, WorkerFailed) as error:
        raise SystemExit(str(error)) from None


async def _run_until_signalled(settings: Settings, pipeline: Pipeline, metrics: WorkerMetrics) -> None:
    worker = asyncio.create_task(run_worker(settings, pipeline, metrics))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.cancel)
    log.info("Reading topic %s in group %s", settings.topic, settings.group)
    try:
        with suppress(asyncio.CancelledError):
            await worker
    finally:
        exit_within(CLOSE_SECONDS)
