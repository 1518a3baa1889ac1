"""Which keys the stored pseudonyms were made with."""

from hushtrace.privacy.keys import SUBJECT_FORMAT, Keyring
from hushtrace.sinks.store import Store


def key_usage(store: Store, tenant_hash: str | None = None) -> dict[str, dict[str, int]]:
    """How many runs, hot or archived, name their user by a pseudonym of ours: by key id, then by tenant."""
    rows = store.query(
        """SELECT substring(subject_hash, 3, 6) AS key_id, tenant_hash, uniqExact(run_id) AS runs
        FROM run_rows
        WHERE ({tenant:String} = '' OR tenant_hash = {tenant:String}) AND match(subject_hash, {ours:String})
            AND (tenant_hash, run_id) NOT IN (SELECT tenant_hash, run_id FROM hidden_runs)
        GROUP BY ALL ORDER BY ALL""",
        {"tenant": tenant_hash or "", "ours": f"^{SUBJECT_FORMAT}$"},
    )
    usage: dict[str, dict[str, int]] = {}
    for row in rows:
        usage.setdefault(row["key_id"], {})[row["tenant_hash"]] = row["runs"]
    return usage


def missing_keys(store: Store, keyring: Keyring, tenant_hash: str | None = None) -> dict[str, list[str]]:
    """By tenant, the ids of keys that made stored pseudonyms and are not held. No raw id finds those runs."""
    missing: dict[str, list[str]] = {}
    for key_id, tenants in key_usage(store, tenant_hash).items():
        if key_id not in keyring.key_ids:
            for tenant in tenants:
                missing.setdefault(tenant, []).append(key_id)
    return missing
