"""Tombstones, and where a server keeps them: in the store, and in a file that no restore replaces."""

import os
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal, NamedTuple, Self

import orjson

from hushtrace.schemas.settings import Settings
from hushtrace.schemas.times import micros
from hushtrace.sinks.store import Store

Kind = Literal["subject", "run", "tenant", "retention"]
Mention = tuple[str, str, int]
"""A tenant, a subject's pseudonym, and the microsecond at which a row that names them was written."""


class Tombstone(NamedTuple):
    """Drops what began up to `cutoff`. A run's tombstone drops all of the run."""

    tenant_hash: str
    kind: Kind
    target: str
    """A subject's pseudonym, a run's id, nothing for a tenant, or the purpose that has expired."""
    cutoff: datetime
    block: bool = False
    """Drop what begins later too."""
    job: str = ""
    """The erasure that it belongs to; empty for retention."""

    def line(self) -> bytes:
        return orjson.dumps(self._asdict())

    @classmethod
    def read(cls, line: bytes) -> Self:
        fields = orjson.loads(line)
        return cls(**fields | {"cutoff": datetime.fromisoformat(fields["cutoff"])})


def store_tombstones(
    store: Store, tombstones: Collection[Tombstone], hidden: Iterable[tuple[str, str, str]] | None = None
) -> None:
    """Hide their runs, or else `hidden`, and keep them. Hiding is first, since it also opens the job."""
    if hidden is None:
        hidden = {(t.job, t.tenant_hash, t.target if t.kind == "run" else "") for t in tombstones if t.job}
    hide(store, hidden)
    store.insert_rows("tombstone_rows", [tombstone._asdict() for tombstone in tombstones])


def hide(store: Store, runs: Iterable[tuple[str, str, str]]) -> None:
    """Each is a job, a tenant and a run's id. The job has work again, if only to truncate Kafka."""
    rows = [{"job": job, "tenant_hash": tenant, "run_id": run} for job, tenant, run in runs]
    store.insert_rows("pending_tombstones", rows)


def stored_tombstones(store: Store, condition: str = "1", **parameters: object) -> list[Tombstone]:
    sql = f"SELECT {', '.join(Tombstone._fields)} FROM tombstone_rows FINAL WHERE {condition}"
    return [Tombstone(**row) for row in store.query(sql, parameters)]


def erased_mentions(store: Store, mentions: Collection[Mention]) -> set[Mention]:
    """Those that an erasure of their subject or tenant covers, whether or not it has removed them yet."""
    if not mentions:
        return set()
    condition = "kind IN ('subject', 'tenant') AND target IN {targets:Array(String)}"
    cutoffs: dict[tuple[str, str], int] = {}
    for found in stored_tombstones(store, condition, targets=["", *{mention[1] for mention in mentions}]):
        key = found.tenant_hash, found.target
        cutoffs[key] = max(cutoffs.get(key, 0), micros(found.cutoff))
    return {
        (tenant, subject, time)
        for tenant, subject, time in mentions
        if time <= max(cutoffs.get((tenant, subject), 0), cutoffs.get((tenant, ""), 0))
    }


class Journal:
    """The append-only file of tombstones in the data folder."""

    def __init__(self, settings: Settings) -> None:
        self.path = settings.data / "tombstones.jsonl"

    def append(self, tombstones: Iterable[Tombstone]) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            # Each line begins with its own break, so that one cut short by a crash spoils no other.
            file.writelines(b"\n" + tombstone.line() for tombstone in tombstones)
            file.flush()
            os.fsync(file.fileno())

    def read(self) -> list[Tombstone]:
        """A line that was cut short was never acknowledged, and is passed over."""
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        return [Tombstone.read(line) for line in lines if line.endswith(b"}")]
