"""Which events, fields and attributes an agent emits."""

from collections.abc import Iterable
from typing import Any

from hushtrace.schemas.catalog import EXCERPTS

Events = list[dict[str, Any]]
# These follow from failures and from the capture level, so a good release may lose them.
_INCIDENTAL = {"error_code", "attempt", "fixture", "dropped_fields", *EXCERPTS}
_INCIDENTAL_EVENTS = ("events_dropped", "rule_fired")


def shape(events: Events) -> set[str]:
    """Such as `step_finished`, `step_finished.label` and `run_started.attributes.channel`."""
    found = set()
    for event in events:
        if (kind := event["event"]) in _INCIDENTAL_EVENTS:
            continue
        given = {name for name, value in event.items() if value not in (None, "", {})}
        found |= {kind} | {f"{kind}.{name}" for name in given - _INCIDENTAL}
        found |= {f"{kind}.usage.{name}" for name in event.get("usage") or ()}
        found |= {f"{kind}.attributes.{name}" for name in event.get("attributes") or ()}
    return found


def reliable(cases: Iterable[list[Events]]) -> list[str]:
    """What some case emitted in every one of its trials. The rest may be absent next time by chance."""
    return sorted({name for trials in cases if trials for name in set.intersection(*map(shape, trials))})
