"""Exports that the server keeps as files, so that erasure can reach them. Each is removed whole."""

import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from hushtrace.schemas.times import micros
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.removal import Table, Targets, literal
from hushtrace.sinks.store import Store, StoreUnavailable

LIFE = timedelta(days=7)
_OURS = re.compile(r"([0-9a-f]{16})/(?:export\.json|\w+\.part)")


class Overtaken(Exception):
    """A run was erased while its export was being made, so the export was dropped."""


@dataclass(frozen=True)
class Export:
    id: str
    kind: str
    tenant_hash: str
    runs: int
    size: int
    created_at: datetime
    expires_at: datetime


class Exports:
    name, tables = "exports", ("export_rows",)

    def __init__(self, store: Store) -> None:
        self._store, self._index = store, Table(store, "export_rows", subject="subject_hash")
        self.folder = Folder(store.settings.exports or store.settings.data / "exports")

    def add(
        self,
        kind: str,
        tenant_hash: str,
        data: bytes,
        run_ids: Collection[str],
        subjects: Collection[str] = (),
    ) -> Export:
        """Keep a file that holds these runs and pseudonyms, and no others. Raises `Overtaken`."""
        id, now = secrets.token_hex(8), datetime.now(UTC)
        shared = {"id": id, "tenant_hash": tenant_hash, "kind": kind, "time": now, "size": len(data)}
        owners = [("", ""), *((run, "") for run in run_ids), *(("", subject) for subject in subjects)]
        self._store.insert_rows("export_rows", [shared | {"run_id": r, "subject_hash": s} for r, s in owners])
        self.folder.write(_file(id), data)
        # An erasure that begins after this check finds the index. One that began before shows here.
        [shown] = self._store.query(
            """SELECT count() AS n FROM agent_runs WHERE (tenant_hash, run_id) IN
            (SELECT tenant_hash, run_id FROM export_rows WHERE id = {id:String})""",
            {"id": id},
        )
        if shown["n"] < len(run_ids):
            self.delete([id])
            raise Overtaken("A run was removed while the export was being made; ask again")
        return Export(id, kind, tenant_hash, len(run_ids), len(data), now, now + LIFE)

    def listed(self, tenant_hash: str | None) -> list[Export]:
        """Newest first, without those that have expired or hold a hidden run."""
        rows = self._store.query(
            """SELECT id, kind, tenant_hash, countIf(run_id != '') AS runs, size, time AS created_at
            FROM export_rows FINAL
            WHERE ({tenant:String} = '' OR tenant_hash = {tenant:String})
                AND toUnixTimestamp64Micro(time) > {oldest:Int64}
            GROUP BY id, kind, tenant_hash, size, time
            HAVING NOT max((tenant_hash, run_id) IN (SELECT * FROM hidden_runs)) ORDER BY time DESC""",
            {"tenant": tenant_hash or "", "oldest": micros(datetime.now(UTC) - LIFE)},
        )
        return [Export(**row, expires_at=row["created_at"] + LIFE) for row in rows]

    def read(self, export: Export) -> bytes | None:
        return self.folder.read(_file(export.id))

    def holding(self, targets: Targets) -> list[dict[str, Any]]:
        """The exports that hold any of these, without their contents."""
        match = self._index.matching(targets)
        return self._store.query(f"SELECT DISTINCT id, kind, time FROM export_rows WHERE {match}")

    def count(self, targets: Targets) -> int:
        return len(self._ids(self._index.matching(targets)))

    def remove(self, targets: Targets) -> None:
        self.delete(self._ids(self._index.matching(targets)))

    def expire(self, now: datetime | None = None) -> None:
        """Delete the exports whose life is over, and any file that the index does not name."""
        present = {ours[1] for ours in map(_OURS.fullmatch, self.folder.names()) if ours}
        old = self._ids(f"toUnixTimestamp64Micro(time) <= {micros((now or datetime.now(UTC)) - LIFE)}")
        self.delete(old | (present - self._ids("1")))

    def delete(self, ids: Collection[str]) -> None:
        for id in ids:
            for name in self.folder.names(id):
                self.folder.delete(name)
            if self.folder.names(id):
                raise StoreUnavailable(f"The export {id} is still there after its deletion")
        if ids:
            rows = Table(self._store, "export_rows", where=f"id IN {literal(list(ids))}")
            rows.remove(Targets(runs=f"SELECT tenant_hash, run_id FROM export_rows WHERE {rows.where}"))

    def _ids(self, condition: str) -> set[str]:
        return {
            row["id"] for row in self._store.query(f"SELECT DISTINCT id FROM export_rows WHERE {condition}")
        }


def _file(id: str) -> str:
    """Each has a folder of its own, so that a draft which a crash left is found with it."""
    return f"{id}/export.json"
