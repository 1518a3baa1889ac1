"""Are the events valid and whole, and do they still hold what the baseline's did?"""

from collections.abc import Iterator

import orjson

from hushtrace.evals.gate.baseline import NO_BASELINE, Release
from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.shapes import Events, shape
from hushtrace.evals.gate.verdicts import Evidence, Reason, fail, missing
from hushtrace.schemas.parsing import parse
from hushtrace.schemas.records import Refused


def check(candidate: Candidate, baseline: Release | None) -> Evidence:
    faults: list[Reason] = []
    events: Events = []
    for name, trial in candidate.every_trial():
        if trial.invalid_values:
            fields = ", ".join(trial.captured.invalid_fields) or "an option, a time or an argument"
            faults.append(fail(f"Case {name} gave the SDK an invalid value for {fields}, which it left out"))
        if trial.trace is None:
            faults.append(missing(f"Case {name} did not record exactly one run"))
        else:
            faults += _invalid(name, trial.trace.events)
            events += trial.trace.events
    if not events:
        faults.append(missing("No event was recorded"))
    else:
        faults += _broken(baseline, candidate.release, shape(events)) if baseline else [NO_BASELINE]
    return Evidence.of(
        "contract", faults, f"{len(events):,} events are valid, with all the baseline's fields"
    )


def _invalid(case: str, events: Events) -> Iterator[Reason]:
    """What is wrong with one trial's events, whatever the baseline."""
    for event in events:
        try:
            parsed = parse(orjson.dumps(event))
        except Refused as refusal:
            yield fail(f"Case {case} made an invalid event ({refusal})")
            continue
        if parsed["event"] == "events_dropped":
            yield fail(f"Case {case} dropped events")
        elif parsed.get("dropped_fields"):
            yield fail(f"Case {case} lost fields or entries of {parsed['event']}")
    started, finished = (
        {event.get("run_id") for event in events if event.get("event") == kind}
        for kind in ("run_started", "run_finished")
    )
    if started - finished:
        yield fail(f"Case {case} left a run unfinished")


def _broken(baseline: Release, candidate: Release, emitted: set[str]) -> Iterator[Reason]:
    # A new version of the schema only adds fields.
    if candidate.schema_version < baseline.schema_version:
        yield fail(
            f"The schema went back from version {baseline.schema_version} to {candidate.schema_version}"
        )
    gone = set(baseline.emits) - emitted
    for name in sorted(gone):
        if not any(name.startswith(f"{whole}.") for whole in gone):
            yield fail(f"The baseline emitted {name}, and the candidate never does")
