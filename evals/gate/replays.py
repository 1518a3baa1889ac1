"""Does the agent still do what it did in the recorded runs?"""

from pathlib import Path

from hushtrace.evals.files import FileError
from hushtrace.evals.gate.baseline import Release
from hushtrace.evals.gate.candidate import Candidate
from hushtrace.evals.gate.verdicts import Evidence, fail, missing
from hushtrace.evals.replay import CannotReplay, load_recording, replay
from hushtrace.schemas.fixtures import Recording


def load(paths: tuple[Path, ...]) -> dict[str, Recording]:
    """By path. A folder stands for the JSON files in and beneath it."""
    files = []
    for path in paths:
        if not path.exists():
            raise FileError(f"replay.recordings: there is no file or folder {path}")
        files += sorted(path.rglob("*.json")) if path.is_dir() else [path]
    return {file.as_posix(): load_recording(file) for file in files}


def check(recordings: dict[str, Recording], candidate: Candidate, baseline: Release | None) -> Evidence:
    gone = [name for name in (baseline.recordings if baseline else ()) if name not in recordings]
    faults = [missing(f"{name} was removed since the baseline") for name in gone]
    if not recordings:
        faults.append(missing("There is no recording; name some under replay.recordings"))
    for name, recording in recordings.items():
        try:
            diverged = replay(candidate.agent, recording, models=candidate.config.replay.models).diverged
        except CannotReplay as obstacle:
            faults.append(missing(f"{name} cannot be replayed", str(obstacle)))
            continue
        if diverged:
            what = diverged.kind.replace("_", " ")
            faults.append(fail(f"{name} diverged at position {diverged.position} ({what})", diverged.where))
    return Evidence.of("replay", faults, f"{len(recordings)} recordings replay with no divergence")
