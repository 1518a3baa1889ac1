"""A worker's resident memory over ten million events, with 100,000 runs open throughout.

`python -m benchmarks.memory MILLIONS` runs fewer.
"""

import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path
from statistics import median

from benchmarks.cluster import Block, Pairs, Worker, pairs, publish, services, workers
from benchmarks.otlp import cpu_seconds
from benchmarks.traffic import Event, _Run
from hushtrace.sinks.store import Store

MILLION = 1_000_000
OPEN_RUNS = 100_000
BLOCK = 50_000
BACKLOG = 150_000
"""The worker always has this many events waiting, so its batches are as large as they get."""
EVERY = 24
"""Ordinary events for each one of an open run. Each run gets five, which is too few to end it."""


def _open_runs() -> Iterator[Event]:
    """The start of every run, then the next event of each in turn, which is the worst order for a cache."""
    rng, start = random.Random(2), datetime.now(UTC) - timedelta(minutes=30)
    runs = [_Run(rng, start + timedelta(milliseconds=n)).events() for n in range(OPEN_RUNS)]
    while True:
        yield from map(next, runs)


def _blocks() -> Iterator[Pairs]:
    slow, block = _open_runs(), Block(BLOCK)
    yield pairs(islice(slow, OPEN_RUNS))
    for number in count():
        ordinary, mixed = block.copy(number), []
        for start in range(0, len(ordinary), EVERY):
            mixed += ordinary[start : start + EVERY] + pairs([next(slow)])
        yield mixed


class _Watch:
    """Samples the worker, and prints a row for each million events that it stores."""

    def __init__(self, worker: Worker, store_pid: int) -> None:
        self._worker, self._pids = worker, (worker.pid, store_pid)
        self._samples: list[int] = []
        self._shown, self._before = 0, self._clocks()
        heads = ("median MB", "highest MB", "peak so far", "worker CPU s", "store CPU s", "wall s")
        print(f"{'million':8}" + "".join(f"{head:>14}" for head in heads), flush=True)

    def until(self, events: int) -> None:
        while True:
            written = self._worker.written()
            self._samples.append(self._megabytes("VmRSS"))
            if written // MILLION > self._shown:
                self._show()
            if written >= events:
                return
            time.sleep(0.2)

    def _show(self) -> None:
        self._shown, now = self._shown + 1, self._clocks()
        spent = [after - before for after, before in zip(now, self._before, strict=True)]
        row = (median(self._samples), max(self._samples), self._megabytes("VmHWM"), *spent)
        print(f"{self._shown:<8}" + "".join(f"{value:14.0f}" for value in row), flush=True)
        self._samples, self._before = [], now

    def _clocks(self) -> list[float]:
        return [*map(cpu_seconds, self._pids), time.perf_counter()]

    def _megabytes(self, field: str) -> int:
        [kibibytes] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self._worker.pid}/status").read_text())
        return int(kibibytes) * 1024 // MILLION


def main(millions: int = 10) -> None:
    total, sent, blocks = millions * MILLION, 0, _blocks()
    with (
        tempfile.TemporaryDirectory() as folder,
        services(Path(folder)) as (settings, store),
        workers(settings, 1) as [worker],
    ):
        watch = _Watch(worker, store.pid)
        while block := next(blocks)[: total - sent]:
            publish(settings, block)
            sent += len(block)
            watch.until(sent - BACKLOG)
        watch.until(total)
        counts = "sum(events) AS events, countIf(status IN ('running', 'abandoned')) AS open"
        [stored] = Store.open(settings).query(f"SELECT {counts} FROM agent_runs")
        assert stored["events"] == total and stored["open"] >= OPEN_RUNS, stored
        print(f"{stored['events']:,} events are stored, and {stored['open']:,} runs are still open")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
