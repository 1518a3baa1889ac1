"""What a restore does to the rows that it has loaded, before anything may read them."""

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal

from hushtrace.jobs.announcing import Announcer
from hushtrace.jobs.backup.manifest import BackupError, tables
from hushtrace.jobs.erasure import Erasures
from hushtrace.jobs.retention.job import Retention
from hushtrace.jobs.retention.policy import PURPOSES
from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.times import micros
from hushtrace.sinks.control import Control
from hushtrace.sinks.removal import old_parts
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Journal, Tombstone, hide, stored_tombstones

_RUNS_AT_ONCE = 2000


def ledger_total(store: Store) -> tuple[int, Decimal]:
    [row] = store.query("SELECT count() AS n, sum(amount) AS usd FROM ledger_rows FINAL WHERE NOT deleted")
    return row["n"], row["usd"] or Decimal(0)


def finish_runs(store: Store, started_at: datetime) -> None:
    """Derive summaries, charges and findings again for the runs that were being written during the backup."""
    # A write that had begun earlier may have been between two tables, or waiting for a worker's return.
    runs = store.arrow(
        """WITH (
            SELECT least(max(written_at), fromUnixTimestamp64Micro({start:Int64})) FROM event_rows
        ) AS last
        SELECT tenant_hash, run_id FROM (
            SELECT tenant_hash, run_id, count() AS events FROM event_rows FINAL
            WHERE (tenant_hash, run_id) IN (
                SELECT tenant_hash, run_id FROM event_rows WHERE written_at >= last - INTERVAL 5 MINUTE
            )
            GROUP BY tenant_hash, run_id
        ) AS hot
        LEFT JOIN (SELECT tenant_hash, run_id, version FROM run_rows FINAL) AS r USING (tenant_hash, run_id)
        WHERE events >= version""",
        {"start": micros(started_at)},
    )
    pipeline = Pipeline(store, store.settings)
    for portion in runs.to_batches(_RUNS_AT_ONCE):
        pipeline.finish(zip(*portion.to_pydict().values(), strict=True))


def revoke_tokens(store: Store) -> int:
    control = Control(store)
    rows = control.read("token", "revocation")
    live = {token["id"] for token in rows["token"].values()} - set(rows["revocation"])
    control.put("revocation", {id: {} for id in live})
    return len(live)


def restart_schedule(store: Store) -> None:
    """Jobs then wait a whole period, which leaves time to place holds again."""
    store.command("ALTER TABLE control DELETE WHERE kind = 'schedule' SETTINGS mutations_sync = 2")


def apply_tombstones(store: Store, later: Collection[Tombstone]) -> int:
    """Remove all that these and the stored tombstones cover, but for what a legal hold keeps."""
    pipeline, journal = Pipeline(store, store.settings), Journal(store.settings)
    every = {*stored_tombstones(store), *later}
    # The backup may hold pseudonyms under a key that had been retired by the time of an erasure.
    every |= {
        tombstone._replace(target=alias)
        for tombstone in every
        if tombstone.kind == "subject"
        for alias in pipeline.keyring.aliases(tombstone.tenant_hash, tombstone.target)
    }
    if unwritten := every.difference(journal.read()):
        journal.append(unwritten)
    announcer = Announcer(store, pipeline)
    erasures = Erasures(store, announcer)
    erasures.reapply(every)
    for receipt in erasures.sweep():
        if receipt.state == "pending":
            raise BackupError(f"The erasure {receipt.id} is unfinished ({receipt.reason}); restore again")
    for purpose in PURPOSES:
        expiries = sorted(t for t in every if (t.kind, t.target) == ("retention", purpose))
        if cutoffs := {tombstone.tenant_hash: tombstone.cutoff for tombstone in expiries}:
            list(Retention(store, announcer).expire(purpose, cutoffs, dry_run=False))
    if left := old_parts(store, tables(store)):
        raise BackupError(f"Replaced parts of {', '.join(left)} are still on disk; restore again")
    return len(every)


def reopen_erasures(store: Store) -> None:
    """Leave it to `serve` to publish their tombstones and truncate Kafka, which needs workers."""
    hide(store, {(t.job, t.tenant_hash, "") for t in stored_tombstones(store, "job != ''")})
