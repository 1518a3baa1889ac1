"""What retention will do with events that have just been sent."""

from collections import Counter
from datetime import datetime

import pyarrow as pa
from pydantic import BaseModel, Field

from hushtrace.jobs.retention.policy import Policy
from hushtrace.sinks.archive import archive_place
from hushtrace.sinks.removal import pairs
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import stored_tombstones


class Forecast(BaseModel):
    """Events, by the age of their runs so far. Legal holds are not reckoned with."""

    dropped: int = Field(
        default=0, description="Not stored, since their time has already been announced as expired"
    )
    to_remove: int = Field(default=0, description="Stored, until the next pass removes them")
    to_archive: int = Field(default=0, description="Stored; the next pass moves them to the archive")


def forecast(store: Store, events: pa.Table, now: datetime) -> Forecast:
    if not events:
        return Forecast()
    runs = events.group_by(["tenant_hash", "run_id"]).aggregate([("time", "max"), ("event_id", "count")])
    sent = {(run["tenant_hash"], run["run_id"]): run for run in runs.to_pylist()}
    sql = f"""SELECT tenant_hash, run_id, last_event_at FROM run_rows FINAL
        WHERE (tenant_hash, run_id) IN ({pairs(sent)})"""
    stored = {(row["tenant_hash"], row["run_id"]): row["last_event_at"] for row in store.query(sql)}
    tenants, policy = {tenant for tenant, _ in sent}, Policy(store)
    kept, hot = policy.cutoffs(tenants, "traces", now), policy.cutoffs(tenants, "traces", now, hot=True)
    condition = "kind = 'retention' AND target = 'traces' AND tenant_hash IN {tenants:Array(String)}"
    tombstones = stored_tombstones(store, condition, tenants=list(tenants))
    announced = dict(sorted((tombstone.tenant_hash, tombstone.cutoff) for tombstone in tombstones))
    fates = Counter[str]()
    for (tenant, run_id), run in sent.items():
        last = max(run["time_max"], stored.get((tenant, run_id), run["time_max"]))
        if last < announced.get(tenant, last):
            fates["dropped"] += run["event_id_count"]
        elif last < kept[tenant]:
            fates["to_remove"] += run["event_id_count"]
        elif last < hot[tenant] and archive_place(store.settings):
            fates["to_archive"] += run["event_id_count"]
    return Forecast(**fates)
