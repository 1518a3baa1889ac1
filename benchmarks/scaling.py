"""One worker process against two, on a backlog in Kafka, with the store in a process of its own."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import Block, Worker, publish, services, workers
from benchmarks.otlp import cpu_seconds
from hushtrace.schemas.settings import Settings

BLOCK = 50_000


def measure(settings: Settings, count: int, store: int, total: int) -> list[float]:
    """Events a second and per CPU-second, then the cores that the workers and the store kept busy.

    From when every worker has stored something, so that joining the group is not measured.
    """
    with workers(settings, count) as started:

        def reading() -> tuple[float, ...]:
            own = sum(cpu_seconds(worker.pid) for worker in started)
            return sum(map(Worker.written, started)), time.perf_counter(), own, cpu_seconds(store)

        while not all(written := [worker.written() for worker in started]):
            assert sum(written) < total, "The backlog was gone before every worker had a share"
            time.sleep(0.1)
        first = reading()
        while (last := reading())[0] < total:
            time.sleep(0.1)
    events, wall, own, stores = (after - before for after, before in zip(last, first, strict=True))
    return [events / wall, events / (own + stores), own / wall, stores / wall]


def main(copies: int = 20) -> None:
    block, total, results = Block(BLOCK), 0, []
    with tempfile.TemporaryDirectory() as folder, services(Path(folder)) as (settings, store):
        for lines in map(block.copy, range(copies)):
            publish(settings, lines)
            total += len(lines)
        for count in (1, 2):
            own = settings.model_copy(update=dict.fromkeys(("group", "database"), f"workers{count}"))
            results.append(measure(own, count, store.pid, total))
    print(f"{f'{total:,} events':28}{'one worker':>12}{'two':>12}{'ratio':>8}")
    rows = {"events per second": 0, "events per CPU-second": 0, "cores, workers": 2, "cores, store": 2}
    for (row, digits), one, two in zip(rows.items(), *results, strict=True):
        print(f"{row:28}{one:12,.{digits}f}{two:12,.{digits}f}{two / one:8.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
