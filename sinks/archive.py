"""Old runs' events, as Parquet files with an index in ClickHouse.

A file never changes. It is replaced only once its successor has been read back, so a crash or a second job
can leave an event in two files but never in none. Reads give each event once, and `tidy` merges the copies.
"""

import secrets
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hushtrace.schemas.settings import Settings
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.removal import Table, Targets, literal, pairs
from hushtrace.sinks.store import Store, StoreUnavailable

FILE_EVENTS = 50_000
STALE_SECONDS = 12 * 3600
"""A file that has been unverified for this long was left by a crash."""
WRITING, VERIFIED, RETIRED = range(3)
_ROW_GROUP = 5000
_KEY = ["tenant_hash", "run_id", "event_id"]

RunKey = tuple[str, str]


class ArchiveDamaged(StoreUnavailable):
    """A file that the index names is missing or unreadable, so trying again will not help."""


def archive_place(settings: Settings) -> str | None:
    """None where there is no archive: workers on a ClickHouse server may not share this machine's disk."""
    return settings.archive or (None if settings.clickhouse else str(settings.data / "archive"))


def to_parquet(events: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(events, sink, compression="zstd", row_group_size=_ROW_GROUP, write_page_checksum=True)
    return bytes(sink.getvalue())


class Archive:
    name, tables = "archive", ("archive_rows",)

    def __init__(self, store: Store) -> None:
        self._store, self._index = store, Table(store, "archive_rows")
        self.place = archive_place(store.settings)

    def events(self, run_keys: Collection[RunKey]) -> pa.Table:
        """These runs' archived events, each once, with the columns of `event_rows`. Hidden runs have none.

        The hot store may hold some of them too. Read it first, and no event is missed while it moves.
        """
        sql = f"""SELECT file, groupArray(concat(tenant_hash, ' ', run_id)) AS keys, groupArray(run_id) AS ids
            FROM archive_rows FINAL WHERE state = {VERIFIED} AND (tenant_hash, run_id) IN ({pairs(run_keys)})
                AND (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs)
            GROUP BY file ORDER BY file"""
        while files := self._store.query(sql):
            try:
                found = [(self._read(row["file"], row["ids"]), row["keys"]) for row in files]
            except ArchiveDamaged:
                # A file may have been replaced since the index was read.
                if [row["file"] for row in self._store.query(sql)] == [row["file"] for row in files]:
                    raise
            else:
                return _distinct([events.filter(_of_runs(events, keys)) for events, keys in found])
        return self._schema.empty_table()

    def add(self, events: pa.Table) -> None:
        """Return only when every event is in a file that has been read back and compared."""
        events = _distinct([events.select(self._schema.names).cast(self._schema)])
        files = {f"{secrets.token_hex(1)}/{secrets.token_hex(15)}.parquet": p for p in _pieces(events)}
        runs = [run for name, piece in files.items() for run in _index_rows(piece, name)]
        self._store.insert_rows("archive_rows", [run | {"state": WRITING} for run in runs])
        for name, piece in files.items():
            self.folder.write(name, to_parquet(piece))
            if not self._read(name).equals(piece):
                raise ArchiveDamaged(f"The archive's file {name} differs from what was written")
        self._store.insert_rows("archive_rows", [run | {"state": VERIFIED} for run in runs])

    def count(self, targets: Targets) -> int:
        """Events, by decoding the files that the index names. One that cannot be read counts as indexed."""
        total = 0
        for file in self._concerned(targets):
            try:
                total += len((events := self._read(file["file"])).filter(_of_runs(events, file["keys"])))
            except ArchiveDamaged:
                total += file["events"]
        return total

    def remove(self, targets: Targets) -> None:
        """Write each file concerned again without these runs."""
        files = self._concerned(targets)
        for file in files:
            if file["state"] != RETIRED:
                try:
                    events = self._read(file["file"])
                except ArchiveDamaged:
                    if file["state"] == VERIFIED:
                        raise
                else:
                    self.add(events.filter(pc.invert(_of_runs(events, file["keys"]))))
                self._retire([file["file"]])
        if files:
            self._delete_retired()

    def tidy(self) -> None:
        """Clear up after crashes, and after jobs that overlapped."""
        stale = f"""SELECT file FROM archive_rows GROUP BY file
            HAVING max(state) = {WRITING} AND max(written_at) < now64(6) - {STALE_SECONDS}"""
        self._retire([row["file"] for row in self._store.query(stale)])
        doubled = f"""SELECT DISTINCT arraySort(groupArray(file)) AS files
            FROM (SELECT * FROM archive_rows FINAL WHERE state = {VERIFIED}) AS a
            JOIN (SELECT tenant_hash, run_id, version FROM run_rows FINAL) AS r USING (tenant_hash, run_id)
            GROUP BY tenant_hash, run_id HAVING count() > 1 AND sum(events) > max(version)"""
        while any(self._merge(row["files"]) for row in self._store.query(doubled)):
            pass
        self._delete_retired()

    def is_lost(self, name: str) -> bool:
        """Whether the index names this file, and it is missing or damaged."""
        if self._store.query("SELECT 1 FROM archive_rows WHERE file = {name:String}", {"name": name}):
            try:
                self._read(name)
            except ArchiveDamaged:
                return True
        return False

    def forget(self, name: str) -> None:
        """Give a file up, with its events."""
        self._retire([name])
        self._delete_retired()

    def _merge(self, names: list[str]) -> bool:
        """Whether these files had an event in common, and have been replaced."""
        copies = [self._read(name) for name in names]
        if len(merged := _distinct(copies)) == sum(map(len, copies)):
            return False
        self.add(merged)
        self._retire(names)
        return True

    def _concerned(self, targets: Targets) -> list[dict[str, Any]]:
        return self._store.query(
            f"""SELECT file, max(state) AS state, sum(events) AS events,
                groupArray(concat(tenant_hash, ' ', run_id)) AS keys
            FROM (SELECT * FROM archive_rows FINAL WHERE {self._index.matching(targets)}) GROUP BY file"""
        )

    def _retire(self, names: Sequence[str]) -> None:
        if names:
            self._store.command(
                f"""INSERT INTO archive_rows SELECT * REPLACE ({RETIRED} AS state)
                FROM (SELECT * FROM archive_rows WHERE file IN {literal(list(names))})"""
            )

    def _delete_retired(self) -> None:
        retired = self._store.query(f"SELECT DISTINCT file FROM archive_rows WHERE state = {RETIRED}")
        if not (names := [row["file"] for row in retired]):
            return
        for name in names:
            self._delete(name)
        rows = Table(self._store, "archive_rows", where=f"file IN {literal(names)}")
        rows.remove(Targets(runs=f"SELECT tenant_hash, run_id FROM archive_rows WHERE {rows.where}"))

    def _delete(self, name: str) -> None:
        def left() -> list[str]:
            # A draft that a crash left beside it may be of this file.
            beside = self.folder.names(name.partition("/")[0])
            return [found for found in beside if found == name or found.endswith(".part")]

        for found in left():
            self.folder.delete(found)
        if left():
            raise StoreUnavailable(f"The archive's file {name} is still there after its deletion")

    def _read(self, name: str, run_ids: list[str] | None = None) -> pa.Table:
        """A file's events, in today's columns."""
        if (data := self.folder.read(name)) is None:
            raise ArchiveDamaged(f"The archive lacks its file {name}; check HUSHTRACE_ARCHIVE")
        try:
            filters = [("run_id", "in", run_ids)] if run_ids else None
            events = pq.read_table(pa.BufferReader(data), filters=filters, page_checksum_verification=True)
        except (OSError, pa.ArrowException):
            raise ArchiveDamaged(f"The archive's file {name} is damaged") from None
        columns = [
            events[name] if name in events.column_names else pa.repeat(self._blank[name][0], len(events))
            for name in self._schema.names
        ]
        return pa.table(columns, self._schema.names).cast(self._schema)

    @cached_property
    def folder(self) -> Folder:
        if self.place is None:
            raise ArchiveDamaged("Some runs are archived, but HUSHTRACE_ARCHIVE is not set")
        return Folder(self.place)

    @cached_property
    def _blank(self) -> pa.Table:
        """One row of defaults, for columns that are newer than a file."""
        return self._store.arrow(
            """SELECT e.* FROM system.one
            LEFT JOIN (SELECT * FROM event_rows WHERE 0) AS e ON dummy = e.schema_version"""
        )

    @property
    def _schema(self) -> pa.Schema:
        return self._blank.schema


def _of_runs(events: pa.Table, keys: list[str]) -> pa.ChunkedArray:
    return pc.is_in(pc.binary_join_element_wise(events["tenant_hash"], events["run_id"], " "), pa.array(keys))


def _distinct(tables: list[pa.Table]) -> pa.Table:
    """Each event once, in order of tenant and run."""
    events = pa.concat_tables(tables)
    places = events.select(_KEY).append_column("place", pa.array(range(len(events)), pa.int64()))
    firsts = places.group_by(_KEY).aggregate([("place", "min")])
    return events.take(firsts.sort_by([(name, "ascending") for name in _KEY])["place_min"])


def _pieces(events: pa.Table) -> Iterator[pa.Table]:
    """Events in order of tenant, cut so that a file has one tenant."""
    ends = pc.run_end_encode(events["tenant_hash"].combine_chunks()).run_ends.to_pylist()
    for first, end in pairwise([0, *ends]):
        for start in range(first, end, FILE_EVENTS):
            yield events[start : min(start + FILE_EVENTS, end)]


def _index_rows(events: pa.Table, name: str) -> list[dict[str, Any]]:
    early = pc.less(events["time"], events["received_at"])
    ages = events.select(_KEY).append_column("age", pc.if_else(early, events["time"], events["received_at"]))
    runs = ages.group_by(_KEY[:2]).aggregate([("age", "max"), ("event_id", "count")])
    named = runs.rename_columns({"age_max": "time", "event_id_count": "events"})
    return [run | {"file": name} for run in named.to_pylist()]
