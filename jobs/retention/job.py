"""One pass of retention: announce the cut-offs, remove what has expired, then archive what has aged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from hushtrace.jobs.announcing import Announcer
from hushtrace.jobs.holds import Holds
from hushtrace.jobs.retention import moving
from hushtrace.jobs.retention.excerpts import excerpts
from hushtrace.jobs.retention.policy import EVERYONE, PURPOSES, Policy, Purpose
from hushtrace.jobs.stores import EXPIRES_WITH, stores
from hushtrace.rules.windows import KAFKA_LAG
from hushtrace.sinks.archive import Archive
from hushtrace.sinks.control import Control
from hushtrace.sinks.removal import DataStore, Table, Targets, literal
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Tombstone

_ANNOUNCED: tuple[Purpose, ...] = ("traces", "summaries", "ledger")
"""The purposes whose data a replay of events could bring back."""
_ORDER = sorted(PURPOSES, key=lambda purpose: (purpose == "ledger", purpose == "traces"))
"""Traces come late, so that a failing archive delays no shorter term. Only unlinked amounts expire."""
_TENANTS = """SELECT DISTINCT tenant_hash FROM merge(currentDatabase(), '_rows$|^audit_log$')
    WHERE _table NOT IN ('tombstone_rows')"""


class Removal(BaseModel):
    purpose: Purpose
    store: str
    rows: int


class Report(BaseModel):
    time: datetime
    dry_run: bool
    expired_runs: int
    removed: list[Removal] = Field(description="Deleted, or for traces' ledger rows unlinked")
    archived_runs: int
    archived_events: int
    archive: bool = Field(description="Whether there is an archive; without one, events stay hot")
    holds: list[str] = Field(description="The ids of the legal holds in force")
    held_runs: int = Field(description="Runs that would have expired, but for a hold")


class Retention:
    def __init__(self, store: Store, announcer: Announcer) -> None:
        self._store, self._announcer, self._holds = store, announcer, Holds(store)
        self._summaries = Table(store, "run_rows", time="least(last_event_at, received_at)")

    def run(self, now: datetime, dry_run: bool = False, actor: str = "schedule") -> Report:
        """Safe to repeat, and to start twice. If it is cut short, the next pass finishes it."""
        store, policy, archive = self._store, Policy(self._store), Archive(self._store)
        tenants = {EVERYONE, *(row["tenant_hash"] for row in store.query(_TENANTS))}
        cutoffs = {purpose: policy.cutoffs(tenants, purpose, now) for purpose in PURPOSES}
        expired = self._older(cutoffs["traces"])
        old = self._summaries.matching(Targets(before=cutoffs["traces"]))
        [runs] = store.query(
            f"SELECT countIf({expired}) AS expired, count() AS old FROM run_rows FINAL WHERE {old}"
        )
        if not dry_run:
            Control(store).audit(actor, "retention.run", None, expired_runs=runs["expired"])
            self._announce(cutoffs, expired)
        removed = [removal for p in _ORDER for removal in self.expire(p, cutoffs[p], dry_run)]
        aged = self._older(policy.cutoffs(tenants, "traces", now, hot=True))
        due = moving.due(store, f"{aged} AND NOT ({old})" if archive.place else "0")
        report = Report(
            time=now,
            dry_run=dry_run,
            expired_runs=runs["expired"],
            removed=removed,
            archived_runs=len(due),
            archived_events=sum(due["events"].to_pylist()),
            archive=bool(archive.place),
            holds=[hold.id for hold in self._holds.active()],
            held_runs=runs["old"] - runs["expired"],
        )
        if not dry_run:
            moving.move(store, due)
            archive.tidy()
            Control(store).put("retention_pass", {"": report.model_dump(mode="json")})
        return report

    def _older(self, cutoffs: Mapping[str, datetime]) -> str:
        """A condition on summaries: the runs from before these times that no hold keeps."""
        return self._summaries.matching(self._holds.spare(Targets(before=cutoffs)))

    def _announce(self, cutoffs: Mapping[Purpose, Mapping[str, datetime]], expired: str) -> None:
        unannounced = {EVERYONE, *self._holds.spare(Targets()).kept_tenants}
        tombstones = [
            Tombstone(tenant, "retention", purpose, cutoff)
            for purpose in _ANNOUNCED
            for tenant, cutoff in cutoffs[purpose].items()
            if tenant not in unannounced
        ]
        # A run that is dated ahead expires by its receipt, which a replay would renew.
        by_event = replace(self._summaries, time="last_event_at").matching(Targets(before=cutoffs["traces"]))
        sql = f"SELECT tenant_hash, run_id FROM run_rows FINAL WHERE {expired} AND NOT ({by_event})"
        tombstones += [
            Tombstone(row["tenant_hash"], "run", row["run_id"], cutoffs["traces"][row["tenant_hash"]])
            for row in self._store.query(sql)
        ]
        if tombstones:
            self._announcer.announce(tombstones)
            self._announcer.wait_for_workers()

    def expire(self, purpose: Purpose, cutoffs: Mapping[str, datetime], dry_run: bool) -> Iterator[Removal]:
        wanted = self._whole_runs(cutoffs) if purpose == "traces" else Targets(before=cutoffs)
        for place in self._places(purpose):
            # For each store anew, so that a hold placed during a long pass takes effect.
            targets = self._holds.spare(wanted)
            rows = place.count(targets)
            # A store of files may have work left from a crash, with nothing to count.
            if not dry_run and (rows or not isinstance(place, Table)):
                place.remove(targets)
            if rows:
                yield Removal(purpose=purpose, store=place.name, rows=rows)

    def _whole_runs(self, cutoffs: Mapping[str, datetime]) -> Targets:
        """Every row of the expired runs, and none of a run that began before its cut-off and went on."""
        old = self._summaries.matching(Targets(before=cutoffs))
        early = Targets(before={tenant: cutoff + timedelta(days=1) for tenant, cutoff in cutoffs.items()})
        began = replace(self._summaries, time="started_at").matching(early)
        runs = "SELECT tenant_hash, run_id FROM run_rows FINAL WHERE"
        return Targets(
            runs=f"{runs} {old}",
            before=cutoffs,
            kept_runs=f"{runs} NOT ({old}) AND ({began} OR last_event_at > received_at)",
        )

    def _places(self, purpose: Purpose) -> list[DataStore]:
        """The stores that expire under a purpose, and the rows and columns that outlive or precede theirs."""
        store = self._store
        own: list[DataStore] = [place for place in stores(store) if purpose in EXPIRES_WITH[place.name]]
        match purpose:
            case "summaries":
                own.append(excerpts(store))
            case "ledger":
                own.append(Table(store, "ledger_rows", where="run_id = ''"))
                own.append(Table(store, "reconciliation_days", time="day + 1", tenant="''", run="''"))
            case "audit":
                own.append(Table(store, "audit_log", run="JSONExtractString(detail, 'run_id')"))
            case "diagnostics":
                own.append(self._spent_control())
        return own

    def _spent_control(self) -> Table:
        """What was sent to the webhook, sign-ins, and the episodes of alerts that are no more."""
        alerts = Control(self._store).read("alert")["alert"].values()
        live = literal([KAFKA_LAG, *(alert["revision"] for alert in alerts if alert)])
        where = f"kind IN ('webhook', 'session') OR kind = 'episode' AND key NOT IN {live}"
        time = "fromUnixTimestamp64Nano(toInt64(version))"
        return Table(self._store, "control", time=time, tenant="''", run="''", where=where)
