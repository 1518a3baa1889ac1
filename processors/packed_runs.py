"""Idle runs as compressed pickles, a tenth of their live size. The bytes never leave this process."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import zstandard

from hushtrace.processors.runs import Run, RunKey

Identity = Callable[[bytes], str]
_ENTRY_BYTES = 350
"""What a key and its place in the dictionary take."""


class _Pickler(pickle.Pickler):
    identity: Identity

    def persistent_id(self, value: object) -> bool | None:
        """The keyring's function is shared by all runs, and is no part of one."""
        return value is self.identity or None


class _Unpickler(pickle.Unpickler):
    identity: Identity

    def persistent_load(self, _: object) -> Identity:
        return self.identity


class PackedRuns:
    """Holds at most `capacity` bytes, and forgets the runs that have waited longest."""

    def __init__(self, capacity: int, identity: Identity) -> None:
        self._room, self._identity = capacity, identity
        self._runs: OrderedDict[RunKey, bytes] = OrderedDict()
        # Half of a short run's pickle is names that an empty run has too.
        names = zstandard.ZstdCompressionDict(self._pickled(Run("", "", identity)))
        self._compress = zstandard.ZstdCompressor(1, dict_data=names).compress
        self._decompress = zstandard.ZstdDecompressor(dict_data=names).decompress

    def put(self, run: Run) -> None:
        # Spans nested too deeply to pickle are rebuilt from the store.
        with suppress(RecursionError):
            # The compressor's result keeps the room of its worst case, and a copy does not.
            self._runs[run.key] = packed = bytes(memoryview(self._compress(self._pickled(run))))
            self._room -= len(packed) + _ENTRY_BYTES
        while self._room < 0:
            self._pop(next(iter(self._runs)))

    def take(self, key: RunKey) -> Run | None:
        if key not in self._runs:
            return None
        unpickler = _Unpickler(io.BytesIO(self._decompress(self._pop(key))))
        unpickler.identity = self._identity
        run: Run = unpickler.load()
        return run

    def _pop(self, key: RunKey) -> bytes:
        packed = self._runs.pop(key)
        self._room += len(packed) + _ENTRY_BYTES
        return packed

    def _pickled(self, run: Run) -> bytes:
        pickler = _Pickler(file := io.BytesIO())
        pickler.identity = self._identity
        pickler.dump(run)
        return file.getvalue()
