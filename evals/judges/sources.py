"""What a judge's function is made of, so that a change to it shows in the fingerprint."""

import inspect
import re
from functools import partial
from types import CodeType
from typing import Any

_PLAIN = (str, bytes, int, float, re.Pattern, type(None))


def made_of(function: Any) -> Any:
    """Its source, with the constants, functions and classes of its own module that it uses.

    Raises `OSError` or `TypeError` if it has no source.
    """
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    inspect.getsource(inner if inspect.isroutine(inner) else type(inner))
    return _parts(function, inner.__module__, set())


def _parts(value: Any, module: str, open_: set[int]) -> Any:
    if isinstance(value, _PLAIN):
        return repr((value.pattern, value.flags) if isinstance(value, re.Pattern) else value)
    if id(value) in open_:
        return None
    parts = partial(_parts, module=module, open_=open_ | {id(value)})
    if isinstance(value, dict):
        return parts(list(value.items()))
    if isinstance(value, list | tuple):
        return list(map(parts, value))
    if isinstance(value, set | frozenset):
        return sorted(map(parts, value), key=repr)
    if isinstance(value, partial):
        return parts([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return parts([value.__func__, value.__self__])
    if getattr(value, "__module__", None) != module:
        return type(value).__name__
    if inspect.isfunction(value := inspect.unwrap(value)):
        used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [inspect.getsource(value), parts([used, closed, value.__defaults__, value.__kwdefaults__])]
    if inspect.isclass(value):
        written = [m for m in vars(value).values() if inspect.isfunction(m) and m.__name__[:2] != "__"]
        return [inspect.getsource(value), parts([*written, vars(value).get("__call__")])]
    return parts([type(value), getattr(value, "__dict__", None)])


def _names(code: CodeType) -> list[str]:
    """Sorted, since their order depends on the version of Python."""
    nested = (name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner))
    return sorted({*code.co_names, *nested})
