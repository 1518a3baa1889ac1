"""A folder of files, on this machine or on S3, for the archive, the vault and exports."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from pyarrow import fs

from hushtrace.sinks.store import StoreUnavailable


class Folder:
    """`place` is a path or `s3://bucket/prefix`. Names are relative, and are ours, never a user's text."""

    def __init__(self, place: str | Path) -> None:
        self._place = str(place)

    @cached_property
    def _location(self) -> tuple[fs.FileSystem, str]:
        if "://" in self._place:
            system, root = fs.FileSystem.from_uri(self._place)
            return system, root.rstrip("/")
        return fs.LocalFileSystem(), os.path.abspath(self._place)

    def write(self, name: str, data: bytes) -> None:
        """Return once the whole file is durable. A reader never sees half of it."""
        with self._open(name) as (system, path):
            if not isinstance(system, fs.LocalFileSystem):
                with system.open_output_stream(path, compression=None) as stream:
                    stream.write(data)
                return
            Path(self._location[1]).mkdir(mode=0o700, parents=True, exist_ok=True)
            os.makedirs(parent := os.path.dirname(path), exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=parent, suffix=".part", delete=False) as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, path)
            folder = os.open(parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)

    def read(self, name: str) -> bytes | None:
        with (
            self._open(name) as (system, path),
            suppress(FileNotFoundError),
            system.open_input_stream(path, compression=None) as stream,
        ):
            return bytes(stream.read())
        return None

    def delete(self, name: str) -> None:
        with self._open(name) as (system, path), suppress(FileNotFoundError):
            system.delete_file(path)

    def names(self, under: str = "") -> list[str]:
        """Every file beneath a sub-folder, with what a crash left half-written."""
        with self._open(under) as (system, path):
            found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
            return sorted(info.path[len(self._location[1]) + 1 :] for info in found if info.is_file)

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[fs.FileSystem, str]]:
        try:
            system, root = self._location
            yield system, f"{root}/{name}".rstrip("/")
        except (OSError, ValueError) as error:
            # An S3 address may hold credentials.
            where = self._place.partition("?")[0].rpartition("@")[2]
            named = re.search(r"AWS Error (\w+)", str(error))
            cause = named[1] if named else getattr(error, "strerror", None) or "not a usable address"
            raise StoreUnavailable(f"The folder {where} failed ({cause})") from error
