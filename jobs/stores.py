"""The one list of the places that hold subjects' data. Erasure and retention both walk it."""

from dataclasses import dataclass

from hushtrace.jobs.retention.policy import Purpose
from hushtrace.processors.unlinking import unlink_stored
from hushtrace.sinks.archive import Archive
from hushtrace.sinks.exports import Exports
from hushtrace.sinks.removal import DataStore, Table, Targets
from hushtrace.sinks.store import Store
from hushtrace.sinks.vault import Vault

NOT_STORES = {
    "tombstone_rows": "Names what was erased, so that it stays erased",
    "pending_tombstones": "Names what is being erased",
    "reconciliation_days": "Providers' totals by day and model",
    "schema_migrations": "Numbers and dates",
}
"""The tables that no store answers for, each with the reason."""

EXPIRES_WITH: dict[str, tuple[Purpose, ...]] = {
    "ledger_rows": ("traces",),
    "event_rows": ("traces",),
    "finding_rows": ("traces",),
    "score_rows": ("traces",),
    "review_rows": ("traces",),
    "promoted_rows": ("traces",),
    # A pushed set comes from no run, and stands until its tenant is erased.
    "scenario_rows": (),
    "dead_letters": ("diagnostics",),
    "audit_log": ("traces",),
    # A quota stands until it is deleted.
    "control": (),
    "archive": ("traces",),
    "vault": ("fixtures", "traces"),
    "exports": ("traces",),
    "run_rows": ("traces",),
}
"""Every store, with the purposes whose expiry calls its `remove`. With none, only erasure does."""


@dataclass(frozen=True)
class Ledger(Table):
    """Its rows keep their amounts and lose their links."""

    def remove(self, targets: Targets) -> None:
        unlink_stored(self.store, self.matching(targets))
        super().remove(targets)


def _json_field(column: str, name: str) -> str:
    return f"JSONExtractString({column}, '{name}')"


def _audit_log(store: Store) -> Table:
    """An entry stays, without the run or subject that it was about."""
    run, subject = _json_field("detail", "run_id"), _json_field("detail", "subject_hash")
    blanked = """JSONMergePatch(detail, '{"run_id": null, "subject_hash": null, "erased": true}')"""
    where = f"{run} != '' OR {subject} != ''"
    return Table(store, "audit_log", run=run, subject=subject, where=where, update=f"detail = {blanked}")


def _control(store: Store) -> Table:
    """Quotas of one subject, and released holds."""
    run, subject = _json_field("value", "run_id"), _json_field("value", "subject")
    return Table(
        store,
        "control",
        time="fromUnixTimestamp64Nano(toInt64(version))",
        tenant=_json_field("value", "tenant_hash"),
        run=run,
        subject=subject,
        where=f"{run} != '' OR {subject} NOT IN ('', '*')",
    )


def stores(store: Store) -> list[DataStore]:
    """In the order of removal.

    The ledger is first, since a run that is rebuilt without its events would withdraw its linked charges.
    Summaries are last, since queries for what is to go read them.
    """
    return [
        Ledger(store, "ledger_rows", where="run_id != ''"),
        Table(store, "event_rows", time="least(time, received_at)"),
        Table(store, "finding_rows"),
        Table(store, "score_rows"),
        Table(store, "review_rows"),
        Table(store, "promoted_rows"),
        Table(store, "scenario_rows", run="''"),
        # A dead letter holds a place and a reason, and nothing of its line.
        Table(store, "dead_letters", tenant="''", run="''"),
        _audit_log(store),
        _control(store),
        Archive(store),
        Exports(store),
        Vault(store),
        Table(store, "run_rows", time="least(last_event_at, received_at)"),
    ]
