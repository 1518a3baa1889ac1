"""End users' feedback becomes scores, and never touches its run. Any worker can store it, in any order."""

from datetime import timedelta

import pyarrow.compute as pc

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors import dropping
from hushtrace.processors.batch import Batch
from hushtrace.processors.tombstones import Tombstones
from hushtrace.schemas.events import FEEDBACK
from hushtrace.sinks.columns import rows
from hushtrace.sinks.scores import END_USER, Score, write_scores
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import micros

_SKEW = timedelta(hours=1)
"""A clock that is further ahead would outrank all later feedback, and outlive retention."""
_FIELDS = ("tenant_hash", "run_id", "subject_hash", "name", "value", "label", "time", "received_at")


def divert_feedback(
    batch: Batch, store: Store, tombstones: Tombstones, redactor: Redactor, keyring: Keyring
) -> Batch:
    """Store the batch's feedback, and give the other events."""
    if not batch or not pc.any(is_feedback := pc.equal(batch.table["event"], FEEDBACK)).as_py():
        return batch
    scores, gone = [], {}
    for tenant, run, subject, name, value, label, time, received in rows(
        batch.table.filter(is_feedback), *_FIELDS
    ):
        time = min(time, received + _SKEW)
        if reason := tombstones.covering(tenant, run, [subject], micros(time)):
            gone[tenant, run] = reason
        elif name and not tombstones.expired(tenant, "traces", micros(time)):
            word = redactor.clean("reason", label, keyring.by_hash(tenant)) or ""
            given = {"name": name, "value": value, "label": word, "time": time}
            scores.append(Score(tenant_hash=tenant, run_id=run, source="human", scorer=END_USER, **given))
    if gone:
        dropping.bury(store, tombstones, gone, stored=())
    write_scores(store, scores)
    return Batch(batch.table.filter(pc.invert(is_feedback)), batch.refusals)
