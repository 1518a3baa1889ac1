"""Judges stand apart from the evidence. One can add a failure, and only if calibrated and unchanged."""

from hushtrace.evals.gate.baseline import Release, comparable, groups
from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.statistics import Tally, drops, total
from hushtrace.evals.gate.verdicts import Evidence, fail, missing
from hushtrace.evals.judges import Judge, content_of
from hushtrace.schemas.calibrations import Standing

_CANNOT_GATE = {
    "uncalibrated": "it is uncalibrated",
    "changed": "it has changed since it was calibrated",
    "below_bar": "its calibration is below the bar",
}


def check(judge: Judge, standing: Standing, candidate: Candidate, baseline: Release | None) -> Evidence:
    """Also notes the judge's scores in the candidate's release."""
    tallies, lacking = _score(judge, candidate)
    candidate.release.judged[judge.fingerprint] = tallies
    score = f"It passed {total(tallies.values())} runs"
    earlier = baseline.judged.get(judge.fingerprint) if baseline else None
    faults = [missing(f"{score}, and gave {len(lacking)} no score ({lacking[0]})")] if lacking else []
    if standing != "calibrated":
        faults.append(missing(f"{score}, and cannot gate: {_CANNOT_GATE[standing]}"))
    elif not (baseline and earlier):
        faults.append(missing(f"{score}, and cannot gate: this version of it did not score the baseline"))
    else:
        same = {name: pair[0] for name, pair in comparable(baseline, candidate.release).items()}
        pairs = {name: (earlier.get(name, Tally(0, 0)), tallies[name]) for name in same}
        faults += map(fail, drops(groups(same), pairs, candidate.config.scenarios.false_alarms))
    return Evidence.of(judge.name, faults, f"{score}; no slice fell")


def _score(judge: Judge, candidate: Candidate) -> tuple[dict[str, Tally], list[str]]:
    """A missing score is in no tally; its reason is listed."""
    tallies, lacking = {}, []
    for name, trials in candidate.trials.items():
        scores = [
            judge.score(t.trace, content_of(found.fixtures()) | {"input": t.case.input, "output": t.output})
            for t, found in zip(trials, candidate.captures[name], strict=False)
            if t.trace
        ]
        given = [score.passed for score in scores if score.passed is not None]
        tallies[name] = Tally(sum(given), len(given))
        lacking += [score.reason for score in scores if score.passed is None]
    return tallies, lacking
