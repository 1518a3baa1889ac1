"""An end user's verdict on a run. It is no part of the run, so it may come at any time and from anywhere."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from hushtrace.privacy.keys import TenantKey
from hushtrace.producers.origins import OVERFLOW_RUN, Origin
from hushtrace.producers.values import Values
from hushtrace.schemas.events import FEEDBACK

_BYTES = 1200


def record_feedback(
    put: Callable[..., None], values: Values, key: TenantKey, run: dict[str, Any], **given: Any
) -> None:
    """`run` has the run's cleaned fields. Feedback that has nothing usable is left out and counted."""
    if isinstance(given["value"], bool):
        given["value"] = float(given["value"])
    label = given.pop("label")
    fields = values.fields(key, given)
    # As a code: one word is kept, and a sentence becomes a digest.
    if (word := values.clean("reason", label, key)) is not None:
        fields["label"] = word
    if not ("run_id" in run and "name" in fields and fields.keys() & {"value", "label"}):
        values.invalid += 1
        return
    event = fields | {"event": FEEDBACK, "event_id": f"{os.urandom(8).hex()}.f", "time": datetime.now(UTC)}
    # If it is dropped, the run itself has lost nothing.
    loser = Origin({"tenant_hash": key.tenant_hash, "run_id": OVERFLOW_RUN})
    put(partial(Origin(run).line, event), loser, _BYTES)
