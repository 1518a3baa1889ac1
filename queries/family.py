"""Which top-level run each sub-agent counts towards. Costs, health and searches agree through this SQL."""

from hushtrace.queries.scope import Scope

MAX_GENERATIONS = 64


def is_top(scope: Scope) -> str:
    """A condition on `agent_runs`. A sub-agent whose parent never arrived stands for itself."""
    known = f"SELECT tenant_hash, run_id FROM {scope.rows('run_rows')}"
    return f"(parent_run_id IN ('', run_id) OR (tenant_hash, parent_run_id) NOT IN ({known}))"


def with_family(scope: Scope, runs: str) -> str:
    """Opens a query with `family`: the top-level ones among `runs`, and all beneath them.

    Each has the id, profile, release and status of its top-level run, and the nearest subject.
    """
    return f"""WITH RECURSIVE family AS (
        SELECT tenant_hash, run_id, run_id AS top_id, subject_hash, profile, release, status,
            toUInt64(0) AS generation
        FROM {runs} WHERE {is_top(scope)}
        UNION ALL
        SELECT c.tenant_hash, c.run_id, f.top_id, if(c.subject_hash = '', f.subject_hash, c.subject_hash),
            f.profile, f.release, f.status, f.generation + 1
        FROM family AS f JOIN (SELECT * FROM {scope.rows("agent_runs")} WHERE NOT {is_top(scope)}) AS c
        ON c.tenant_hash = f.tenant_hash AND c.parent_run_id = f.run_id
        WHERE f.generation < {MAX_GENERATIONS}
    )"""
