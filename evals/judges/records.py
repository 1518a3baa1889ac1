"""Calibrations in a small file, for CI without a server."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from hushtrace.evals.judges.judge import BadJudge, Judge
from hushtrace.schemas.calibrations import Calibration, Standing, standing

_FILE = TypeAdapter(list[Calibration])


def judge_standing(judge: Judge, calibrations: Iterable[Calibration] = ()) -> Standing:
    """Only a `calibrated` judge may gate."""
    return standing(judge.name, judge.fingerprint, calibrations)


def read_calibrations(path: str | Path) -> list[Calibration]:
    """A file that does not exist holds none."""
    try:
        return _FILE.validate_json(Path(path).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return []
    except (ValidationError, UnicodeDecodeError):
        raise BadJudge(f"{path} is not a file of calibrations, as `calibrate --record` writes it") from None


def record_calibration(path: str | Path, new: Calibration) -> None:
    """Add a calibration to the file, in place of an earlier one of the same fingerprint."""
    kept = [found for found in read_calibrations(path) if found.fingerprint != new.fingerprint]
    draft = Path(f"{path}.new")
    draft.write_bytes(_FILE.dump_json([*kept, new], indent=2) + b"\n")
    draft.replace(path)
