"""Kafka, a store and workers under traffic, and the faults that can befall them."""

import asyncio
import random
import time
from contextlib import ExitStack, closing, suppress

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from benchmarks.traffic import traffic
from hushtrace.producers.kafka import KafkaWriter
from hushtrace.producers.sender import Unavailable
from hushtrace.schemas import records
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store
from tests.chaos.book import new_database
from tests.chaos.feed import Feed, wait_for
from tests.chaos.proxy import Trap
from tests.chaos.workers import Worker
from tests.services.clickhouse import ClickHouseServer
from tests.services.kafka import KafkaCluster

POISON = [b"\xff\x00{no", b"\x28\xb5\x2f\xfd" + b"\xff" * 20, b'{"event": "unheard_of"}', b"[" * 100_000]


def run(folder, faults, *, events, brokers, seed):
    """Apply each `(method, *arguments)` of `Cluster` under traffic, then audit the store."""
    began = time.monotonic()

    def note(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    with ExitStack() as stack:
        cluster = Cluster(stack, folder, brokers, seed)
        for number, (fault, *arguments) in enumerate(faults, 1):
            cluster.feed.target = events * number // len(faults)
            fault(cluster, *arguments)
            cluster.supervise()
            name = " ".join(map(str, [fault.__name__, *arguments]))
            note(f"{number:2}. {name:32} {cluster.feed.acknowledged:>9,} acknowledged")
        cluster.drain(events)
        note("drained; auditing")
        held = cluster.feed.book.audit(cluster.settings, cluster.store.url)
        assert not cluster.exits, f"{cluster.exits} workers at work exited by themselves"
        assert cluster.redelivered, "Kafka delivered no event twice, so this run proves nothing"
        return held | {
            "faults": len(faults),
            "redelivered_at_least": cluster.redelivered,
            "sent_again": cluster.feed.resent,
            "seconds": round(time.monotonic() - began),
        }


class Cluster:
    def __init__(self, stack, folder, brokers, seed):
        self.random, self.redelivered, self.exits = random.Random(seed), 0, 0
        self.store = ClickHouseServer(folder / "store")
        stack.callback(self.store.kill)
        self.store.launch()
        self.kafka = stack.enter_context(KafkaCluster(folder / "kafka", brokers))
        self.store.wait_ready()
        self.settings = new_database(self.store.url).model_copy(update={"kafka": self.kafka.bootstrap})
        self.workers = [Worker(folder / f"worker-{number}.log", self.settings) for number in range(3)]
        Store.open(self.settings).close()
        for worker in self.workers:
            stack.enter_context(worker.proxy)
            stack.enter_context(closing(worker.http))
            stack.callback(worker.kill)
        for worker in self.workers[:2]:
            worker.join()
        asyncio.run(topics.ensure_topic(self.settings))
        self._loop = stack.enter_context(closing(asyncio.new_event_loop()))
        self._writer = KafkaWriter(self.settings)
        stack.callback(lambda: self._loop.run_until_complete(self._writer.close()))
        self.feed = stack.enter_context(Feed(self._send, seed))
        self._wait("two healthy workers", lambda: all(worker.healthy for worker in self.workers[:2]))

    def kill_before(self, table):
        """kill -9 between two tables' writes."""
        self._trap(Trap(table, written=False, kill=True))

    def kill_until_redelivered(self, table):
        """As `kill_before`, and no further fault may kill the witness before its counter is read."""
        self.kill_before(table)
        self._wait("a redelivered event", lambda: self.redelivered)

    def kill_after(self, table):
        """kill -9 when the store has a table's rows and the worker does not know it."""
        self._trap(Trap(table, written=True, kill=True))

    def lose_reply(self, table):
        self._trap(Trap(table, written=True, kill=False))

    def kill_at_random(self):
        victim = self._working()
        time.sleep(self.random.random())
        victim.crash()

    def join(self):
        newcomer = next(worker for worker in self.workers if not worker.wanted)
        newcomer.join()
        self._wait("the new worker", lambda: newcomer.healthy)

    def leave(self):
        self._working().leave()

    def store_outage(self, seconds):
        self.store.kill()
        back = time.monotonic() + seconds
        self._wait("workers to say so", lambda: not all(w.healthy for w in self.workers if w.wanted))
        time.sleep(max(0, back - time.monotonic()))
        self.store.start()

    def restart_broker(self):
        broker = self.random.choice(self.kafka.brokers)
        self._wait("every replica", self._in_sync)
        broker.kill()
        broker.start()

    def lose_leader(self):
        """kill -9 a partition's leader, and keep it down until writes go on without it."""
        self._wait("every replica", self._in_sync)
        leader = self.random.choice(self._wait("a leader", self._partitions))["leader"]
        self.kafka.brokers[leader].kill()
        self._wait("new leaders", lambda: self._all_partitions(lambda p: p["leader"] not in (leader, -1)))
        before = self.feed.acknowledged
        self._wait("a write to the new leaders", lambda: self.feed.acknowledged > before)
        self.kafka.brokers[leader].start()

    def poison(self):
        """Unreadable records, and a broken line between the good lines of one record."""
        events = list(traffic(2, self.random.getrandbits(64), open_runs=1))
        lines = [orjson.dumps(event) for event in events]
        mixed = records.pack([lines[0], lines[1][:40], lines[1]])
        self.feed.book.poison += asyncio.run(
            self._produce([*POISON, mixed], records.partition_key(events[0]))
        )
        self.feed.book.acknowledge(events, lines)

    def supervise(self):
        """Keep two workers or more running, as a supervisor would, and read their counters."""
        for worker in self.workers:
            if worker.wanted and not worker.running:
                # Only a start during an outage may fail: a worker at work must ride out every fault.
                self.exits += worker.has_worked
                worker.join()
            if not (worker.wanted or worker.running) and sum(other.wanted for other in self.workers) < 2:
                worker.join()
            if worker.running:
                worker.scrape()
        # What the harness itself sent twice is no proof of redelivery.
        repeated = sum(worker.totals["redelivered_events"] for worker in self.workers)
        self.redelivered = max(self.redelivered, repeated - self.feed.resent)

    def drain(self, events):
        self.feed.finish(events)
        self._wait("the workers to commit everything", self._committed)
        self.supervise()
        for worker in self.workers:
            worker.kill()

    def _wait(self, what, condition):
        return wait_for(what, lambda: self.supervise() or condition(), every=0.3)

    def _working(self):
        return self.random.choice(self._wait("a worker", lambda: [w for w in self.workers if w.healthy]))

    def _trap(self, trap):
        for worker in self.workers:
            worker.proxy.trap = trap
        self._wait(f"an insert into {trap.table}", trap.sprung.is_set)

    def _send(self, events, lines):
        with suppress(Unavailable):
            pairs = zip(map(records.partition_key, events), lines, strict=True)
            self._loop.run_until_complete(self._writer.write(pairs))
            return True
        return False

    async def _produce(self, values, key):
        topic = self.settings.topic
        async with AIOKafkaProducer(**self.settings.kafka_options(), enable_idempotence=True) as producer:
            written = [await producer.send_and_wait(topic, value, key) for value in values]
        return [f"{topic}/{record.partition}/{record.offset}" for record in written]

    def _committed(self):
        with suppress(topics.KafkaUnavailable):
            return not any(position.lag for position in asyncio.run(topics.positions(self.settings)))
        return False

    def _in_sync(self):
        return self._all_partitions(lambda partition: len(partition["isr"]) == len(self.kafka.brokers))

    def _all_partitions(self, condition):
        partitions = self._partitions()
        return bool(partitions) and all(map(condition, partitions))

    def _partitions(self):
        async def describe():
            admin = AIOKafkaAdminClient(**self.settings.kafka_options(), request_timeout_ms=3000)
            try:
                await admin.start()
                return (await admin.describe_topics([self.settings.topic]))[0]["partitions"]
            finally:
                await admin.close()

        with suppress(KafkaError, OSError):
            return asyncio.run(describe())
        return []
