"""End users' feedback becomes scores, and never touches its run. Any worker can store it, in any order."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors import dropping
from hushtrace.processors.batch import Batch
from hushtrace.processors.runs import RunKey
from hushtrace.processors.tombstones import Tombstones
from hushtrace.schemas.events import FEEDBACK
from hushtrace.schemas.times import micros
from hushtrace.sinks.columns import rows
from hushtrace.sinks.removal import pairs
from hushtrace.sinks.scores import END_USER, Score, write_scores
from hushtrace.sinks.store import Store

_SKEW = timedelta(hours=1)
"""A clock that is further ahead would outrank all later feedback, and outlive retention."""
_FIELDS = ("tenant_hash", "run_id", "subject_hash", "name", "value", "label", "time", "received_at")


def split_feedback(batch: Batch) -> tuple[Batch, pa.Table | None]:
    """The other events, and the feedback if there is any."""
    if not batch or not pc.any(is_feedback := pc.equal(batch.table["event"], FEEDBACK)).as_py():
        return batch, None
    return Batch(batch.table.filter(pc.invert(is_feedback)), batch.refusals), batch.table.filter(is_feedback)


def store_feedback(
    feedback: pa.Table, store: Store, tombstones: Tombstones, redactor: Redactor, keyring: Keyring
) -> None:
    """Call it once the batch's other events are stored."""
    scores, gone = [], {}
    for tenant, run, subject, name, value, label, time, received in rows(feedback, *_FIELDS):
        time = min(time, received + _SKEW)
        if reason := tombstones.covering(tenant, run, [subject], micros(time)):
            gone[tenant, run] = reason
        elif name and not tombstones.expired(tenant, "traces", micros(time)):
            word = redactor.clean("reason", label, keyring.by_hash(tenant)) or ""
            given = {"name": name, "value": value, "label": word, "time": time}
            scores.append(Score(tenant_hash=tenant, run_id=run, source="human", scorer=END_USER, **given))
    if gone:
        dropping.bury(store, tombstones, gone, stored=())
    unknown = _maybe_erased({(score.tenant_hash, score.run_id) for score in scores}, store, tombstones)
    write_scores(store, (score for score in scores if (score.tenant_hash, score.run_id) not in unknown))


def _maybe_erased(runs: set[RunKey], store: Store, tombstones: Tombstones) -> set[RunKey]:
    """A tenant's erasure keeps no list of its runs, so there any run that the store lacks may be one."""
    if doubtful := {run for run in runs if tombstones.erased(*run, began=0)}:
        sql = f"SELECT tenant_hash, run_id FROM agent_runs WHERE (tenant_hash, run_id) IN ({pairs(doubtful)})"
        doubtful -= {(row["tenant_hash"], row["run_id"]) for row in store.query(sql)}
    return doubtful
