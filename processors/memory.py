"""Per-run state in bounded memory, rebuilt from ClickHouse when a run is met mid-way."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from hushtrace.processors.findings import Finding
from hushtrace.processors.fold import fold
from hushtrace.processors.ledger import Charge
from hushtrace.processors.runs import Run, RunKey
from hushtrace.sinks.store import Store

MAX_WEIGHT = 1_200_000
"""Events that open runs may hold in memory, at about 400 bytes each. A run itself weighs ten."""
_FINISHED_WEIGHT = 60_000
_RUN_WEIGHT = 10
_OF_RUNS = "tenant_hash IN {tenants:Array(String)} AND run_id IN {runs:Array(String)}"


class _Shelf:
    """Runs in order of last use."""

    def __init__(self, capacity: int) -> None:
        self._runs: OrderedDict[RunKey, Run] = OrderedDict()
        self._room = capacity

    def take(self, key: RunKey) -> Run | None:
        if run := self._runs.pop(key, None):
            self._room += len(run.events) + _RUN_WEIGHT
        return run

    def put(self, runs: list[Run]) -> None:
        """These stay even if they are too heavy, or each batch of a long run would rebuild it."""
        for run in runs:
            self._runs[run.key] = run
            self._room -= len(run.events) + _RUN_WEIGHT
        while runs and self._room < 0 and len(self._runs) > len(runs):
            self.take(next(iter(self._runs)))


class RunMemory:
    """Lends runs to the pipeline. Only a run that is given back, once it is stored, is remembered."""

    def __init__(self, store: Store, identity: Callable[[bytes], str]) -> None:
        self._store, self._identity = store, identity
        self.clear()

    def clear(self) -> None:
        self._open, self._finished = _Shelf(MAX_WEIGHT), _Shelf(_FINISHED_WEIGHT)

    def take(self, keys: Collection[RunKey], unsure: Collection[RunKey]) -> dict[RunKey, Run]:
        """Each run as it is stored. `unsure` runs may have events that their summary does not show.

        The stored summary's version tells a new run from one that was evicted or that another
        worker has added to.
        """
        sql = f"SELECT tenant_hash, run_id, max(version) AS v FROM run_rows WHERE {_OF_RUNS} GROUP BY ALL"
        stored = {(r["tenant_hash"], r["run_id"]): r["v"] for r in self._store.query(sql, _bind(keys))}
        runs, stale = {}, {}
        for key in keys:
            run = self._open.take(key) or self._finished.take(key)
            if run is None or len(run.events) != stored.get(key):
                run = Run(*key, self._identity)
                if key in stored or key in unsure:
                    stale[key] = run
            runs[key] = run
        if stale:
            self._rebuild(stale)
        return runs

    def give_back(self, runs: Collection[Run]) -> None:
        self._open.put([run for run in runs if not run.finished])
        self._finished.put([run for run in runs if run.finished])

    def _rebuild(self, runs: dict[RunKey, Run]) -> None:
        unused = "attributes, resources, claims, media, input_excerpt, output_excerpt, reasoning_excerpt"
        sql = f"SELECT * EXCEPT ({unused}) FROM event_rows FINAL WHERE {_OF_RUNS}"
        if events := self._store.arrow(sql, _bind(runs)):
            fold(events, runs)
        for run, row in self._derived("ledger_rows", runs):
            run.ledger.restore(Charge(**row))
        for run, row in self._derived("finding_rows", runs):
            run.findings.restore(Finding(**row))

    def _derived(self, table: str, runs: dict[RunKey, Run]) -> Iterator[tuple[Run, dict[str, Any]]]:
        columns = "* REPLACE (toUnixTimestamp64Micro(time) AS time, toBool(deleted) AS deleted)"
        sql = f"SELECT {columns} FROM {table} FINAL WHERE NOT deleted AND {_OF_RUNS}"
        for row in self._store.query(sql, _bind(runs)):
            if run := runs.get((row["tenant_hash"], row["run_id"])):
                yield run, row


def _bind(keys: Collection[RunKey]) -> dict[str, list[str]]:
    return {"tenants": list({tenant for tenant, _ in keys}), "runs": [run_id for _, run_id in keys]}
