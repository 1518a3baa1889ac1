"""A run keeps the key it began with, or its digests would stop matching half-way and hide a loop."""

from hushtrace.privacy.keys import Keyring
from hushtrace.sinks.store import Store

_OPEN = """SELECT tenant_hash, run_id, substring(argMin(digest, received_at), 3, 6) AS key_id
FROM (
    SELECT tenant_hash, run_id, received_at,
        if(argument_digest != '', argument_digest, result_digest) AS digest
    FROM event_rows WHERE (tenant_hash, run_id) IN (
        SELECT tenant_hash, run_id FROM run_rows FINAL
        WHERE status = '' AND received_at > now() - INTERVAL 1 DAY
    ) AND digest != ''
) GROUP BY tenant_hash, run_id"""


def pin_open_runs(store: Store, keyring: Keyring) -> None:
    """Tell the keyring which key each unfinished run of the last day has used so far."""
    keyring.pin({(row["tenant_hash"], row["run_id"]): row["key_id"] for row in store.query(_OPEN)})
