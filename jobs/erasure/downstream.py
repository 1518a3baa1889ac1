"""Send erasures' tombstones to the webhook, for systems that hold copies and do not read Kafka."""

import logging
from datetime import UTC, datetime
from hashlib import sha256

from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store
from hushtrace.sinks.webhooks import Webhook, message

log = logging.getLogger(__name__)

PAGE = 500
_PLACE = "(toUnixTimestamp64Micro(written_at), cityHash64(job, kind, target))"
_NEXT = f"""SELECT tenant_hash, kind, target, toString(cutoff) AS cutoff, block, job,
        {_PLACE}.1 AS written, {_PLACE}.2 AS hash
    FROM tombstone_rows
    -- An insert can become visible a moment after a later one.
    WHERE job != '' AND {_PLACE} > ({{written:Int64}}, {{hash:UInt64}}) AND written_at < now64(6) - 2
    ORDER BY written, hash LIMIT {PAGE}"""


def send_tombstones(store: Store, webhook: Webhook) -> None:
    """At least once and in order. After a failure, the next call goes on where this one stopped."""
    control = Control(store)
    place = control.read("cursor")["cursor"].get("tombstones", {"written": 0, "hash": 0})
    while rows := store.query(_NEXT, place):
        now, place = datetime.now(UTC), {name: rows[-1][name] for name in place}
        tombstones = [
            {name: value for name, value in row.items() if name not in place}
            | {"cutoff": row["cutoff"].replace(" ", "T") + "Z"}
            for row in rows
        ]
        text = f"Hushtrace erasure: {len(rows)} tombstones"
        body = message("erasure.tombstones", now, text, {"tombstones": tombstones})
        if failure := webhook.send(f"msg_{sha256(repr(tombstones).encode()).hexdigest()[:32]}", body, now):
            log.warning("%s; the tombstones will be sent again", failure)
            return
        control.put("cursor", {"tombstones": place})
