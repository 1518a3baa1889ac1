"""Recordings as files, so that a replay needs no server."""

import os
from pathlib import Path

from pydantic import ValidationError

from hushtrace.evals.replay.results import CannotReplay
from hushtrace.schemas.fixtures import Recording


def save_recording(recording: Recording, path: Path | str) -> None:
    """The file is not sealed, so a new one is readable by this user alone."""
    with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(recording.model_dump_json(indent=2, exclude_defaults=True), file=file)


def load_recording(path: Path | str) -> Recording:
    try:
        return Recording.model_validate_json(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise CannotReplay(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise CannotReplay(f"{path} is not UTF-8; save it as that") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise CannotReplay(f"{path} is not a recording: {place}{place and ': '}{fault['msg']}") from None
