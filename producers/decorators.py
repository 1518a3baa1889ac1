"""Record functions as spans of whichever run is current when they are called."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, cast

from hushtrace.producers.calls import Call, ModelCall, ToolCall
from hushtrace.producers.recorder import Recorder
from hushtrace.producers.runs import Run
from hushtrace.producers.spans import CURRENT, Function, Span
from hushtrace.producers.steps import Step
from hushtrace.producers.violations import ApprovalDenied

_Open = Callable[[tuple[Any, ...], dict[str, Any]], Span | None]


def current_run() -> Run | None:
    """The run of this thread or task, if any."""
    span = CURRENT.get()
    return span.run if span else None


def tool(name: str | None = None, **options: Any) -> Callable[[Function], Function]:
    """Record calls as `Run.tool` does, with digests of the arguments and of what is returned.

    A tool with `approve` is refused outside a run, where no decision could be recorded.
    """
    gated = options.get("approve") is not None
    return _decorator(ToolCall, lambda run, own_name: run.tool(name or own_name, **options), needs_run=gated)


def model(name: str, **options: Any) -> Callable[[Function], Function]:
    """Record calls as `Run.model` does. The function returns the provider's response."""
    return _decorator(ModelCall, lambda run, own_name: run.model(name, **options))


def step(step_type: str, name: str | None = None, **options: Any) -> Callable[[Function], Function]:
    """Record calls as `Run.step` does."""
    return _decorator(Step, lambda run, own_name: run.step(step_type, name or own_name, **options))


def _decorator(
    kind: type[Span], make: Callable[[Run, str], Span], needs_run: bool = False
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        name = getattr(function, "__name__", type(function).__name__)

        def span() -> Span | None:
            if run := current_run():
                return make(run, name)
            if Recorder._captured and (player := Recorder._captured._player):
                player.unrecorded(kind, name, "was called outside a run; in a thread, use `copy_context()`")
            if needs_run:
                raise ApprovalDenied(f"{name} needs approval, which is asked for only inside a run")
            return None

        return traced(function, span)

    return decorate


def traced(function: Function, make: Callable[[], Span | None]) -> Function:
    """Wrap a function, coroutine or generator in a new span at each call, if `make` gives one."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in inspect.signature(function).parameters.values() if p.kind in positional]

    def open_span(args: tuple[Any, ...], keywords: dict[str, Any]) -> Span | None:
        if span := make():
            named = {name: arg for name, arg in zip(names, args, strict=False) if name not in ("self", "cls")}
            span._called_with(named | keywords | ({"*": args[len(names) :]} if args[len(names) :] else {}))
        return span

    wrap = _function
    if inspect.iscoroutinefunction(function):
        wrap = _coroutine
    elif inspect.isgeneratorfunction(function):
        wrap = _generator
    elif inspect.isasyncgenfunction(function):
        wrap = _async_generator
    return cast(Function, wraps(function)(wrap(function, open_span)))


def _function(function: Callable[..., Any], open_span: _Open) -> Callable[..., Any]:
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if not (span := open_span(args, keywords)):
            return function(*args, **keywords)
        if span.run._player is not None and isinstance(span, Call):
            return span.perform(function, *args, **keywords)
        with span:
            span._returned(value := function(*args, **keywords))
            return value

    return wrapper


def _coroutine(function: Callable[..., Any], open_span: _Open) -> Callable[..., Any]:
    async def wrapper(*args: Any, **keywords: Any) -> Any:
        if not (span := open_span(args, keywords)):
            return await function(*args, **keywords)
        if span.run._player is not None and isinstance(span, Call):
            return await span.perform_async(function, *args, **keywords)
        async with span:
            span._returned(value := await function(*args, **keywords))
            return value

    return wrapper


class _Inside:
    """Keeps a generator's spans current while it runs, and away from its consumer while it waits."""

    def __init__(self, outside: Span | None) -> None:
        self._current = CURRENT.get()
        CURRENT.set(outside)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        outside = CURRENT.get()
        CURRENT.set(self._current)
        try:
            yield
        finally:
            self._current = CURRENT.get()
            CURRENT.set(outside)


def _refuse_replay(span: Span | None) -> None:
    if isinstance(span, Call) and (player := span.run._player):
        player.unrecorded(type(span), span.name, "is a generator, and a stream's chunks are never kept")


def _generator(function: Callable[..., Any], open_span: _Open) -> Callable[..., Any]:
    def wrapper(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        outside, span = CURRENT.get(), open_span(args, keywords)
        _refuse_replay(span)
        with span or nullcontext():
            inside = _Inside(outside)
            source = function(*args, **keywords)
            resume, given = source.send, None
            while True:
                try:
                    with inside():
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                if span:
                    span._yielded(item)
                try:
                    resume, given = source.send, (yield item)
                except BaseException as error:
                    resume, given = source.throw, error

    return wrapper


def _async_generator(function: Callable[..., Any], open_span: _Open) -> Callable[..., Any]:
    async def wrapper(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        outside, span = CURRENT.get(), open_span(args, keywords)
        _refuse_replay(span)
        async with span or nullcontext():
            inside = _Inside(outside)
            source = function(*args, **keywords)
            resume, given = source.asend, None
            while True:
                try:
                    with inside():
                        item = await resume(given)
                except StopAsyncIteration:
                    return
                if span:
                    span._yielded(item)
                try:
                    resume, given = source.asend, (yield item)
                except BaseException as error:
                    resume, given = source.athrow, error

    return wrapper
