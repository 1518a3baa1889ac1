"""Gather the evidence on a candidate, and compare it with the baseline or make it the baseline."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from hushtrace.evals.files import FileError, read_toml
from hushtrace.evals.gate import contract, cost, judging, privacy, replays, scenarios
from hushtrace.evals.gate.baseline import Release
from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.config import Config
from hushtrace.evals.gate.output import output_to
from hushtrace.evals.gate.verdicts import KINDS, Evidence, Kind, Report, missing
from hushtrace.evals.judges import Judge, judge_standing, read_calibrations


def gate(path: Path, only: Collection[Kind] = (), save_baseline: bool = False) -> Report:
    """Run the gate that the file describes, in the file's folder. The agent's output goes to standard error.

    With `only`, the other kinds are missing. A baseline is saved only if the report passes.
    A fault in the set-up raises, before any case is run.
    """
    config = read_toml(path, Config)
    with chdir(path.parent), output_to(sys.stderr), _no_exit():
        baseline = None if save_baseline else Release.load(config.baseline)
        recordings = replays.load(config.replay.recordings)
        calibrations = read_calibrations(config.judges.calibrations)
        candidate = Candidate(config)
        judges = [Judge.load(file) for file in config.judges.files]
        if save_baseline:
            baseline = candidate.release
            baseline.recordings = list(recordings)
        # Those that may run further trials come before those that read every trial.
        checks: dict[Kind, Callable[[], Evidence]] = {
            "scenarios": lambda: scenarios.check(candidate, baseline),
            "cost": lambda: cost.check(candidate, baseline),
            "abuse": lambda: scenarios.check_abuse(candidate, baseline),
            "contract": lambda: contract.check(candidate, baseline),
            "replay": lambda: replays.check(recordings, candidate, baseline),
            "privacy": lambda: privacy.check(candidate, recordings.values()),
        }
        found = {kind: check() for kind, check in checks.items() if not only or kind in only}
        skipped = [missing("Not run")]
        report = Report(evidence=[found.get(kind) or Evidence(name=kind, reasons=skipped) for kind in KINDS])
        for judge in () if only else judges:
            report.judges.append(
                judging.check(judge, judge_standing(judge, calibrations), candidate, baseline)
            )
        if save_baseline and report.verdict == "pass":
            candidate.release.save(config.baseline)
    if "privacy" not in found or found["privacy"].verdict != "pass":
        _withhold_details(report)
    return report


@contextmanager
def _no_exit() -> Iterator[None]:
    """CI would take a script's status of 0 for the gate's."""
    try:
        yield
    except SystemExit:
        raise FileError("The agent's module or a judge called sys.exit, so there is no verdict") from None


def _withhold_details(report: Report) -> None:
    """The names that this agent records may hold its users' words."""
    for evidence in report.evidence:
        for reason in evidence.reasons:
            reason.detail = ""
        evidence.reasons = list({reason.text: reason for reason in evidence.reasons}.values())
