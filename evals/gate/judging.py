"""Judges stand apart. One can hold a release back, and only if calibrated and unchanged."""

from hushtrace.evals.gate.baseline import Release, comparable, groups
from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.statistics import Tally, drops, total
from hushtrace.evals.gate.verdicts import Evidence, Judged, fail, missing
from hushtrace.evals.judges import Judge, content_of
from hushtrace.schemas.calibrations import Standing

_CANNOT_GATE = {
    "uncalibrated": "it is uncalibrated",
    "changed": "it has changed since it was calibrated",
    "below_bar": "its calibration is below the bar",
}


def check(judge: Judge, standing: Standing, candidate: Candidate, baseline: Release | None) -> Judged:
    """Also notes the judge's scores in the candidate's release."""
    tallies, lacking = _score(judge, candidate)
    candidate.release.judged[judge.fingerprint] = tallies
    score = f"It passed {total(tallies.values())} runs"
    if lacking:
        score += f", and gave {len(lacking)} no score ({lacking[0]})"
    earlier = baseline.judged.get(judge.fingerprint) if baseline else None
    if standing != "calibrated" or not (baseline and earlier):
        why = _CANNOT_GATE.get(standing, "this version of it did not score the baseline")
        return Judged(name=judge.name, reasons=[missing(f"{score}, and cannot gate: {why}")], gates=False)
    same = {name: pair[0] for name, pair in comparable(baseline, candidate.release).items()}
    pairs = {name: (earlier.get(name, Tally(0, 0)), tallies[name]) for name in same}
    faults = list(map(fail, drops(groups(same), pairs, candidate.config.scenarios.false_alarms)))
    if unscored := [name for name, tally in tallies.items() if not tally.trials]:
        faults.append(missing(f"{score}; {len(unscored)} cases have no score at all, such as {unscored[0]}"))
    return Judged(**dict(Evidence.of(judge.name, faults, f"{score}; no slice fell")), gates=True)


def _score(judge: Judge, candidate: Candidate) -> tuple[dict[str, Tally], list[str]]:
    """A missing score is in no tally; its reason is listed."""
    tallies, lacking = {}, []
    for name, trials in candidate.trials.items():
        scores = [
            judge.score(t.trace, content_of(t.fixtures) | {"input": t.case.input, "output": t.output})
            for t in trials
            if t.trace
        ]
        given = [score.passed for score in scores if score.passed is not None]
        tallies[name] = Tally(sum(given), len(given))
        lacking += [score.reason for score in scores if score.passed is None]
    return tallies, lacking
