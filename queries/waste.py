"""What was spent on runs that did not succeed."""

from decimal import Decimal
from typing import NamedTuple

from hushtrace.queries.costs import TOTALS
from hushtrace.queries.family import with_family
from hushtrace.queries.scope import Scope
from hushtrace.sinks.store import Store


class Failed(NamedTuple):
    status: str
    cost_usd: Decimal
    cost_complete: bool


def failed_spend(store: Store, scope: Scope) -> list[Failed]:
    """The scope's calls that belong to failed top-level runs or their sub-agents, by how those ended."""
    runs = f"(SELECT * FROM {scope.rows('agent_runs')} WHERE status IN ('error', 'limit', 'abandoned'))"
    sql = f"""{with_family(scope, runs)}
        SELECT f.status AS status, {TOTALS} FROM {scope.rows("cost_ledger", "time")} AS l
        JOIN family AS f ON l.tenant_hash = f.tenant_hash AND l.run_id = f.run_id
        GROUP BY status ORDER BY cost_usd DESC, status"""
    rows = store.query(sql, scope.parameters)
    return [Failed(row["status"], row["cost_usd"], row["cost_complete"]) for row in rows]
