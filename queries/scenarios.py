"""Stored scenario sets. A case whose source run is erased is in none of them."""

import json
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from hushtrace.queries.scope import QueryError, Scope
from hushtrace.sinks.store import Store
from hushtrace.sinks.tenants import TenantNames

_PROMOTED = (
    "(SELECT * FROM promoted_rows FINAL WHERE (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs))"
)
_VERSIONS = "scenario_rows FINAL"


class SetVersion(BaseModel):
    tenant: str
    tenant_hash: str
    name: str
    version: int
    time: datetime
    written: int
    promoted: int


def versions(store: Store, scope: Scope, names: TenantNames) -> list[SetVersion]:
    """Every version of every set, by name and then newest first. It holds no content."""
    rows = store.query(
        f"""SELECT tenant_hash, name, number AS version, time, JSONLength(body, 'cases') AS written,
            arrayCount(n -> n <= number, numbers) AS promoted
        FROM {scope.rows(_VERSIONS)} AS s LEFT JOIN (
            SELECT tenant_hash, name, groupArray(number) AS numbers FROM {scope.rows(_PROMOTED)}
            WHERE JSONHas(body, 'id') GROUP BY 1, 2
        ) AS p USING (tenant_hash, name) ORDER BY name, tenant_hash, number DESC""",
        scope.parameters,
    )
    return [SetVersion(**row, tenant=names[row["tenant_hash"]]) for row in rows]


class StoredSet(BaseModel):
    tenant_hash: str
    version: int
    written: dict[str, Any]
    """The set as it was pushed."""
    promoted: list[dict[str, Any]]
    """Content: whoever is shown it needs the role, and an entry in the audit log."""


def stored_set(store: Store, scope: Scope, name: str, version: int | None = None) -> StoredSet | None:
    """That version, or the latest."""
    values = scope.parameters | {"name": name, "number": version or 0}
    found = store.query(
        f"""SELECT * FROM {scope.rows(_VERSIONS)} WHERE name = {{name:String}}
        AND (number = {{number:UInt32}} OR {{number:UInt32}} = 0)
        ORDER BY number DESC LIMIT 1 BY tenant_hash""",
        values,
    )
    if len(found) > 1:
        raise QueryError("Several tenants have a set with this name; name the tenant")
    if not found:
        return None
    [row] = found
    promoted = store.query(
        f"""SELECT case_id, number, body FROM {Scope(row["tenant_hash"]).rows(_PROMOTED)}
        WHERE name = {{name:String}} AND number <= {{number:UInt32}} ORDER BY number, case_id""",
        values | {"tenant_hash": row["tenant_hash"], "number": row["number"]},
    )
    return StoredSet(
        tenant_hash=row["tenant_hash"],
        version=row["number"],
        written=json.loads(row["body"]),
        promoted=_joined(promoted),
    )


def _joined(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each case that still has its source run's row, with the fixtures of its sub-agents."""
    cases: dict[tuple[str, int], dict[str, Any]] = {}
    for row in rows:
        case, part = (
            cases.setdefault((row["case_id"], row["number"]), {"fixtures": []}),
            json.loads(row["body"]),
        )
        case |= part | {"fixtures": case["fixtures"] + part["fixtures"]}
    return [case for case in cases.values() if "id" in case]
