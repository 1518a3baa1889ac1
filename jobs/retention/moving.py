"""Move whole runs' events from the hot store to the archive."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime

import pyarrow as pa

from hushtrace.jobs.holds import Holds
from hushtrace.jobs.retention.excerpts import without_excerpts
from hushtrace.sinks.archive import FILE_EVENTS, Archive, RunKey
from hushtrace.sinks.removal import Table, Targets, pairs
from hushtrace.sinks.store import Store

_MARKS = 50_000
"""The hot store is rewritten once for this many marks, which bounds a mutation's text."""
_EVER = datetime(2200, 1, 1, tzinfo=UTC)
_HIDDEN = "(tenant_hash, run_id) IN (SELECT * FROM hidden_runs)"


def due(store: Store, condition: str) -> pa.Table:
    """The runs whose summary meets the condition and that have hot events, with the number of those.

    An archived run is found by its summary's subject alone, so one that names another too stays hot.
    """
    return store.arrow(
        f"""WITH old AS (
            SELECT tenant_hash, run_id, subject_hash, least(last_event_at, received_at) AS age
            FROM run_rows FINAL WHERE ({condition}) AND NOT {_HIDDEN}
        )
        SELECT tenant_hash, run_id, events FROM (
            SELECT tenant_hash, run_id, count() AS events, groupUniqArray(subject_hash) AS named
            FROM event_rows
            WHERE (tenant_hash, run_id) IN (SELECT tenant_hash, run_id FROM old) GROUP BY tenant_hash, run_id
        ) AS hot JOIN old USING (tenant_hash, run_id)
        WHERE hasAll(['', subject_hash], named)
        ORDER BY tenant_hash, age"""
    )


def move(store: Store, runs: pa.Table) -> None:
    """Archive what `due` found. Only rows that were read, written and compared leave the hot store."""
    archive = Archive(store)
    # What one insert put in one partition is seen whole or not at all, so a mark covers no row unread.
    mark = f"""sipHash64('{secrets.token_hex(8)}', toString(tenant_hash), run_id, written_at,
        toYYYYMM(least(time, received_at)))"""
    blanked = ", ".join(f"{value} AS {column}" for column, value in without_excerpts(store).items())
    marks: set[int] = set()
    moved: list[RunKey] = []
    for keys in _portions(runs):
        events = store.arrow(
            f"""SELECT * REPLACE ({blanked}) FROM (
                SELECT *, {mark} AS mark FROM event_rows
                WHERE (tenant_hash, run_id) IN ({pairs(keys)}) AND NOT {_HIDDEN}
            )"""
        )
        if events:
            archive.add(events)
            marks.update(events["mark"].unique().to_pylist())
            moved += keys
        if len(marks) >= _MARKS:
            _release(store, moved, f"{mark} IN {list(marks)}")
            marks, moved = set(), []
    if marks:
        _release(store, moved, f"{mark} IN {list(marks)}")


def _release(store: Store, moved: list[RunKey], archived: str) -> None:
    # An erasure on another server may have passed the archive since these runs were read.
    erased = f"""SELECT tenant_hash, run_id FROM archive_rows WHERE (tenant_hash, run_id) IN ({pairs(moved)})
        AND ({_HIDDEN} OR (tenant_hash, run_id) NOT IN (SELECT tenant_hash, run_id FROM run_rows))"""
    Archive(store).remove(Holds(store).spare(Targets(runs=erased)))
    hot = Table(store, "event_rows", time="received_at", where=archived)
    hot.remove(Targets(before={tenant: _EVER for tenant, _ in moved}))


def _portions(runs: pa.Table) -> Iterator[list[RunKey]]:
    """A file's worth at a time. A tenant's runs in it are of like age, so files mostly expire whole."""
    keys: list[RunKey] = []
    size = 0
    for batch in runs.to_batches(10_000):
        for tenant, run_id, events in zip(*batch.to_pydict().values(), strict=True):
            if keys and size + events > FILE_EVENTS:
                yield keys
                keys, size = [], 0
            keys.append((tenant, run_id))
            size += events
    if keys:
        yield keys
