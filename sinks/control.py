"""What `serve` keeps beside the telemetry: control rows and the audit log."""

import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hushtrace.schemas.times import micros
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import erased_mentions


@dataclass(frozen=True)
class AuditEntry:
    time: datetime
    id: str
    actor: str
    """The id of the token that acted."""
    action: str
    tenant_hash: str
    """The tenant concerned, or empty if the action is not limited to one."""
    detail: dict[str, Any]


class Control:
    """One JSON object for each kind and key, where the latest write wins. Raises `StoreUnavailable`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def put(self, kind: str, values: Mapping[str, Mapping[str, Any]]) -> None:
        rows = [
            {"kind": kind, "key": key, "version": time.time_ns(), "value": json.dumps(value)}
            for key, value in values.items()
        ]
        self._store.insert_rows("control", rows)

    def read(self, *kinds: str) -> dict[str, dict[str, Any]]:
        """The values of these kinds, by kind and then by key."""
        found: dict[str, dict[str, Any]] = {kind: {} for kind in kinds}
        sql = "SELECT kind, key, value FROM control FINAL WHERE kind IN {kinds:Array(String)}"
        for row in self._store.query(sql, {"kinds": list(kinds)}):
            found[row["kind"]][row["key"]] = json.loads(row["value"])
        return found

    def get(self, kind: str, key: str) -> dict[str, Any]:
        """One value, which is empty if there is none."""
        sql = "SELECT value FROM control FINAL WHERE kind = {kind:String} AND key = {key:String}"
        rows = self._store.query(sql, {"kind": kind, "key": key})
        return dict(json.loads(rows[0]["value"])) if rows else {}

    def audit(self, actor: str, action: str, tenant_hash: str | None, **detail: Any) -> None:
        """Record an action before taking it, so that none goes unrecorded."""
        row = {
            "time": datetime.now(UTC),
            "id": secrets.token_hex(8),
            "actor": actor,
            "action": action,
            "tenant_hash": tenant_hash or "",
            "detail": json.dumps(detail),
        }
        self._store.insert_rows("audit_log", [row])

    def audit_log(
        self, tenant_hash: str | None, since: datetime | None, until: datetime | None, limit: int
    ) -> list[AuditEntry]:
        """The newest entries first, without a run or subject whose erasure was requested."""
        rows = self._store.query(
            """SELECT time, id, actor, action, tenant_hash, detail,
                (tenant_hash, JSONExtractString(detail, 'run_id')) IN (SELECT * FROM hidden_runs) AS hidden
            FROM audit_log FINAL
            WHERE ({tenant:String} = '' OR tenant_hash = {tenant:String})
              AND toUnixTimestamp64Micro(time) >= {since:Int64}
              AND toUnixTimestamp64Micro(time) < {until:Int64}
            ORDER BY time DESC LIMIT {limit:UInt32}""",
            {
                "tenant": tenant_hash or "",
                "since": round(since.timestamp() * 1e6) if since else 0,
                "until": round(until.timestamp() * 1e6) if until else 2**63 - 1,
                "limit": limit,
            },
        )
        hidden = {row["id"] for row in rows if row.pop("hidden")}
        entries = [AuditEntry(**row | {"detail": json.loads(row["detail"])}) for row in rows]
        named = {
            entry.id: (entry.tenant_hash, subject, micros(entry.time))
            for entry in entries
            if (subject := entry.detail.get("subject_hash"))
        }
        erased = erased_mentions(self._store, named.values())
        for entry in entries:
            if entry.id in hidden or named.get(entry.id) in erased:
                entry.detail.pop("run_id", None)
                entry.detail.pop("subject_hash", None)
                entry.detail["erased"] = True
        return entries

    def erased(self, kind: str) -> set[str]:
        """The keys of the values that name a subject whose erasure was requested."""
        sql = """SELECT key, intDiv(version, 1000) AS time, JSONExtractString(value, 'tenant_hash') AS tenant,
                JSONExtractString(value, 'subject') AS subject
            FROM control FINAL WHERE kind = {kind:String} AND subject NOT IN ('', '*')"""
        rows = self._store.query(sql, {"kind": kind})
        named = {row["key"]: (row["tenant"], row["subject"], row["time"]) for row in rows}
        erased = erased_mentions(self._store, named.values())
        return {key for key, mention in named.items() if mention in erased}
