"""Read a small TOML file into a model, or say which line or key is wrong."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

MAX_BYTES = 2 << 20
_M = TypeVar("_M", bound=BaseModel)


class FileError(ValueError):
    """The message names the file and the place in it."""


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def read_toml(path: str | Path, model: type[_M]) -> _M:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"larger than {MAX_BYTES:,} bytes")
        return model.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        fault = describe(error)
    except UnicodeDecodeError:
        fault = "save the file as UTF-8"
    except (OSError, ValueError, RecursionError) as error:
        fault = getattr(error, "strerror", None) or str(error)
    raise FileError(f"{path}: {fault}")


def describe(error: ValidationError) -> str:
    """The first faults, each with its key. Entries of a list count from 1."""
    faults = []
    for fault in error.errors()[:5]:
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        why = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(": ".join(filter(None, (key[1:], why.removeprefix("Value error, ")))))
    return "; ".join(faults)
