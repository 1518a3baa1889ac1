"""Compare values with a fixture's, and turn a fixture's back into what the agent once got."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, cast, get_type_hints

import orjson
from pydantic import TypeAdapter

from hushtrace.privacy.credentials import CREDENTIAL_MARKER
from hushtrace.schemas.fixtures import Failure

_marker = re.compile(CREDENTIAL_MARKER)
_media = re.compile(r"(\[media \S+) d:(\w+):\w+\]")


def same(recorded: Any, actual: Any) -> bool:
    """Whether two scrubbed values can have been equal. What was scrubbed out of one is not compared."""
    if isinstance(recorded, str) and isinstance(actual, str):
        return recorded == actual or _same_text(recorded, actual)
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return recorded.keys() == actual.keys() and all(same(v, actual[k]) for k, v in recorded.items())
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(same, recorded, actual))
    if "[secret]" in (recorded, actual):
        return True
    return bool(recorded == actual) and isinstance(recorded, bool) == isinstance(actual, bool)


def _same_text(recorded: str, actual: str) -> bool:
    keys = [{found[2] for found in _media.finditer(text)} for text in (recorded, actual)]
    if keys[0] != keys[1]:
        # Digests under different keys say nothing, which leaves the type and size.
        recorded, actual = _media.sub(r"\1]", recorded), _media.sub(r"\1]", actual)
    return _covers(recorded, actual) or _covers(actual, recorded)


def _covers(scrubbed: str, text: str) -> bool:
    first, *rest = _marker.split(scrubbed)
    if not rest:
        return scrubbed == text
    position = len(first)
    for piece in rest[:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text[position:].endswith(rest[-1])


class Members(dict[str, Any]):
    """A recorded object, whose members read as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def revived(value: Any, function: Callable[..., Any], name: str = "return") -> Any:
    """A copy of the value, of the type that the function declares for `name` if it fits that."""
    with suppress(Exception):
        hint = get_type_hints(function)[name]
        typed = TypeAdapter(hint).validate_json(orjson.dumps(value), strict=True)
        # A loose hint such as `dict` or `Any` gives plain JSON, and a `float` must not change an integer.
        if typed != value or isinstance(typed, Enum):
            return typed
    return _members(value)


def _members(value: Any) -> Any:
    if isinstance(value, dict):
        return Members({name: _members(member) for name, member in value.items()})
    return [_members(item) for item in value] if isinstance(value, list) else value


def raised(failure: Failure) -> Exception:
    """The exception, with its class and message. A recording never causes an import."""
    path, message = failure.exception or "", failure.message or ""
    kind: Any = _loaded(path) or type(path.rpartition(".")[2], (Exception,), {"_revived": True})
    with suppress(Exception):
        # Not by its constructor, whose arguments were not recorded.
        error: Exception = kind.__new__(kind)
        error.args = (message,)
        if str(error) == message:
            return error
    # Such a class makes its text from attributes, and a few cannot be subclassed or made bare.
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "_revived": True}
    members |= dict.fromkeys(("__str__", "__repr__"), lambda _: message)
    for base in kind.__mro__:
        with suppress(Exception):
            like: Any = type(kind.__name__, (base,), members)
            return cast(Exception, like.__new__(like, message))
    return Exception(message)


def _loaded(path: str) -> type[Exception] | None:
    kinds = [kind for kind in _subclasses(Exception) if not hasattr(kind, "_revived")]
    exact = [kind for kind in kinds if f"{kind.__module__}.{kind.__qualname__}" == path]
    # A script's classes are in `__main__` when it is run, and under its own name when it is imported.
    scripted = [kind for kind in kinds if f"__main__.{kind.__qualname__}" == path]
    return next(reversed(exact or scripted), None)


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _subclasses(subclass)
