"""From the end of a run in an agent's process until a query shows it, at half of full load.

Full load is the rate at which the same path has just stored a burst from the same agent.
"""

import random
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import quantiles

from benchmarks.otlp import cpu_seconds
from benchmarks.traffic import MODELS, TOOLS
from hushtrace.producers import Producer
from hushtrace.schemas.settings import Settings
from tests.services.kafka import KafkaCluster
from tests.services.server import Server

BURST_EVENTS, PACED_SECONDS = 200_000, 15
MARK_SECONDS, POLL_SECONDS = 0.05, 0.1
PATIENCE_SECONDS = 120
_MARKED = "SELECT run_id FROM agent_runs WHERE startsWith(run_id, 'mark-') AND status = 'ok'"


def _run(producer: Producer, rng: random.Random, run_id: str | None = None) -> None:
    model, provider = rng.choice(MODELS)
    tenant, subject = f"tenant-{rng.randrange(40)}", f"user-{rng.randrange(5000)}"
    with producer.run("agent", run_id=run_id, tenant=tenant, subject=subject) as run:
        for _ in range(rng.randrange(2, 11)):
            with run.model(model, provider=provider) as call:
                call.usage(input_tokens=rng.randrange(200, 20_000), output_tokens=rng.randrange(10, 900))
            with run.tool(rng.choice(TOOLS), arguments={"id": rng.randrange(10**6)}) as tool:
                tool.result(rng.random())


def burst(settings: Settings, events: int) -> tuple[float, int]:
    """Record as fast as the agent can, into a buffer that holds it all. Gives the start and the count."""
    rng = random.Random(1)
    with Producer(settings, buffer_bytes=1 << 30) as producer:
        began = time.time()
        while producer.stats().recorded < events:
            _run(producer, rng)
        assert producer.flush(PATIENCE_SECONDS)
        return began, producer.stats().recorded


def paced(settings: Settings, rate: float) -> tuple[dict[str, float], float]:
    """Record with the SDK's defaults. Gives the time at which each marked run ended, and the rate kept."""
    rng, ended = random.Random(2), dict[str, float]()
    with Producer(settings) as producer:
        began = time.time()
        while (elapsed := time.time() - began) < PACED_SECONDS:
            if len(ended) * MARK_SECONDS <= elapsed:
                _run(producer, rng, mark := f"mark-{len(ended)}")
                ended[mark] = time.time()
            elif producer.stats().recorded < rate * elapsed:
                _run(producer, rng)
            else:
                time.sleep(0.005)
        time.sleep(2)  # A flush would hurry the last marks.
        assert producer.flush(PATIENCE_SECONDS)
        return ended, producer.stats().recorded / elapsed


def full_load(server: Server, agent: Executor, events: int) -> float:
    def stored() -> int:
        return int(server.sql("SELECT sum(events) AS n FROM agent_runs")[0]["n"])

    before = stored()
    began, recorded = agent.submit(burst, server.settings, events).result()
    while stored() < before + recorded:
        assert time.time() < began + PATIENCE_SECONDS
        time.sleep(POLL_SECONDS)
    return recorded / (time.time() - began)


def delays(server: Server, agent: Executor, rate: float) -> tuple[list[float], float]:
    """Each includes the wait for the next poll, and that query's own time."""
    working, deadline = agent.submit(paced, server.settings, rate), time.time() + PATIENCE_SECONDS
    seen: dict[str, float] = {}
    while not working.done() or len(seen) < len(working.result()[0]):
        assert time.time() < deadline
        shown = [row["run_id"] for row in server.sql(_MARKED)]
        seen = dict.fromkeys(shown, time.time()) | seen
        time.sleep(POLL_SECONDS)
    ended, kept = working.result()
    return [seen[mark] - end for mark, end in ended.items()], kept


def report(path: str, server: Server, agent: Executor) -> None:
    with server:
        full_load(server, agent, 1000)  # Imports, connections and the consumer group are not timed.
        full = full_load(server, agent, BURST_EVENTS)
        cpu, began = cpu_seconds(server.pid), time.time()
        waits, kept = delays(server, agent, full / 2)
        cores = (cpu_seconds(server.pid) - cpu) / (time.time() - began)
    cuts = quantiles(waits, n=100, method="inclusive")
    seconds = "".join(f"{wait:8.2f}" for wait in (cuts[49], cuts[98], max(waits)))
    print(f"{path:16}{full:16,.0f}{kept:10,.0f}{cores:14.2f}{len(waits):7}{seconds}", flush=True)


def main() -> None:
    load = f"{'full, events/s':>16}{'paced':>10}{'server cores':>14}"
    print(f"{'':16}{load}{'marks':>7}{'p50, s':>8}{'p99':>8}{'most':>8}")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as agent:
        report("embedded", Server(Path(name, "embedded")), agent)
        with KafkaCluster(Path(name, "kafka")) as kafka:
            report("Kafka and Faust", Server(Path(name, "worker"), kafka=kafka.bootstrap), agent)


if __name__ == "__main__":
    main()
