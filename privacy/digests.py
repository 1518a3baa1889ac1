"""Any Python value as bytes that are the same in every process, ready for a keyed digest."""

import re
import sys
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import orjson

from hushtrace.privacy.media import describe

MAX_NODES = 100_000
"""The most values that are visited in Python. What orjson encodes by itself has no limit."""

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_dumps = orjson.dumps


def canonical(value: Any) -> bytes | None:
    """JSON with sorted keys. Never raises, and consumes no iterator.

    None for a value too tangled to read in bounded time: a digest of a part of it would make
    different values look the same.
    """
    try:
        return _dumps(value, _simplify, _OPTIONS)
    except Exception:
        pass
    with suppress(Exception):
        return _dumps(value, _simplify, _OPTIONS | orjson.OPT_NON_STR_KEYS)
    with suppress(Exception):
        return _Walk().encode(value)
    return None


def _simplify(value: Any) -> Any:
    """One step towards JSON, for the types whose meaning is plain."""
    # A program that has not imported pydantic has no models, and need not pay for the import.
    model: Any = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    if isinstance(value, model):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | deque):
        return list(value)
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if isinstance(value, Set) and all(type(member) is str for member in value):
        return sorted(value)
    if isinstance(value, Enum):
        return value.value
    return describe(memoryview(value).tobytes())  # Raises TypeError for all but bytes, arrays and the like.


class _Walk:
    """Encodes what orjson refuses: cycles, odd keys, long integers, broken text and plain objects."""

    def __init__(self) -> None:
        self._left = MAX_NODES
        self._path: list[int] = []

    def encode(self, value: Any) -> bytes:
        self._left -= 1
        if self._left < 0:
            raise OverflowError
        if id(value) in self._path:
            return b'"<cycle %d>"' % self._path.index(id(value))
        self._path.append(id(value))
        encoded = self._encode(value)
        self._path.pop()
        return encoded

    def _encode(self, value: Any) -> bytes:
        if isinstance(value, dict):
            pairs = [self.encode(key) + b":" + self.encode(item) for key, item in list(value.items())]
            return b"{%b}" % b",".join(sorted(pairs))
        if isinstance(value, Set):
            return b"[%b]" % b",".join(sorted(map(self.encode, list(value))))
        if isinstance(value, list | tuple):
            return b"[%b]" % b",".join(map(self.encode, value))
        with suppress(TypeError):
            return _dumps(value, None, _OPTIONS)
        if isinstance(value, str):
            return _dumps(value.encode(errors="backslashreplace").decode())
        if isinstance(value, int):
            return b"%#x" % value
        try:
            simpler = _simplify(value)
        except Exception:
            simpler = [type(value).__qualname__, _state(value)]
        return self.encode(simpler)


def _state(value: Any) -> Any:
    """An object's attributes if it has any, else how it describes itself, without its address."""
    if isinstance(value, type | ModuleType | FunctionType | MethodType):
        return value.__name__
    with suppress(Exception):
        if not isinstance(value, BaseException) and (state := object.__getstate__(value)):
            return state
    with suppress(Exception):
        return _ADDRESS.sub("", repr(value))
    return None
