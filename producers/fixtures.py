"""The `fixture` level: each start and end of a run or call also queues its values, in a buffer of their own.

The agent's thread takes a copy as JSON. That buffer's threads scrub it, seal it and send it.
"""

from asyncio import current_task
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from threading import get_ident
from typing import Any

import orjson

from hushtrace.privacy.credentials import CredentialScrubber
from hushtrace.privacy.keys import TenantKey
from hushtrace.privacy.sealing import MAX_BYTES
from hushtrace.producers.buffer import Render
from hushtrace.producers.origins import Origin
from hushtrace.producers.reasoning import without_reasoning
from hushtrace.producers.spans import Span
from hushtrace.schemas.settings import Settings

_KINDS = {"run_started": "run", "model_call_started": "model", "tool_call_requested": "tool"}
_IDENTITY = ("span_id", "parent_span_id", "call_id", "step", "attempt", "argument_digest")
_PART_BYTES = 600


class Fixtures:
    def __init__(self, settings: Settings, put: Callable[..., None]) -> None:
        self._scrubber, self._reasoning = CredentialScrubber(settings), settings.capture_reasoning
        self._put = put

    def beside(self, put: Callable[..., None], pointing: bool = True) -> Callable[..., None]:
        """Wrap a run's way to its buffer, so that the other levels pay nothing for this one."""

        def both(render: Render, origin: Origin, *rest: Any) -> None:
            span = getattr(render, "__self__", None)
            if isinstance(span, Span) and span._KINDS[0] in _KINDS:
                pointer = self._take(span, origin)
                render = partial(_pointing, render, pointer) if pointing else render
            put(render, origin, *rest)

        return both

    def _take(self, span: Span, origin: Origin) -> str:
        """Queue the values that the span has gathered, and give their pointer."""
        values, span._captured = getattr(span, "_captured", {}), {}
        ended, kept, room = bool(span._ended), {}, MAX_BYTES
        for name, value in values.items():
            size = len(value) if isinstance(value, bytes) else 0
            kept[name] = value if size <= room else "too large"
            room -= size if size <= room else 0
        pointer = f"{span._id:016x}{ended:016x}"
        render = partial(self._line, span, pointer, None if ended else _whence(span), kept)
        self._put(render, origin, MAX_BYTES - room + span._weight + _PART_BYTES)
        return pointer

    def _line(
        self, span: Span, pointer: str, whence: dict[str, Any] | None, values: dict[str, bytes | str]
    ) -> bytes:
        """The start of a span has `whence`, and its end has none."""
        event, kind = span._identify(), _KINDS[span._KINDS[0]]
        part = {name: event[name] for name in _IDENTITY if event.get(name) is not None}
        part |= {"kind": kind, "name": event.get(kind) or event.get("name", "")}
        part["started_at"] = _began(span)
        part |= self._cleaned(span, values)
        outcome, error = span._outcome or {}, part.pop("error", {})
        part |= whence or {}
        if whence is None:
            part["duration_ms"] = round((span._ended - span._began) * 1000, 3)
            part["status"] = outcome.get("status", "ok")
            if "error_code" in outcome:
                part["error"] = {"code": outcome["error_code"], **error}
        run = span.run._origin.fields
        owner = {name: run[name] for name in ("tenant_hash", "run_id", "subject_hash") if run.get(name)}
        return orjson.dumps(owner | {"began": _began(span.run), "fixture": pointer, "part": part}) + b"\n"

    def clean(self, canonical: bytes, key: TenantKey) -> Any:
        """The value as a fixture holds it."""
        read = orjson.loads(canonical)
        return self._scrubber.clean(read if self._reasoning else without_reasoning(read), key)

    def _cleaned(self, span: Span, values: dict[str, bytes | str]) -> dict[str, Any]:
        """A value that cannot be scrubbed is left out whole, and counted."""
        kept: dict[str, Any] = {}
        for name, value in values.items():
            if isinstance(value, bytes):
                with suppress(Exception):
                    kept[name] = self.clean(value, span.run._key)
        omitted = {n: v if isinstance(v, str) else "unreadable" for n, v in values.items() if n not in kept}
        if span.run._producer._settings.capture == "fixture":
            span.run._values.invalid += sum(reason != "streamed" for reason in omitted.values())
        return kept | {"omitted": omitted}


def _whence(span: Span) -> dict[str, Any]:
    """What replay needs in order to tell calls that follow one another from calls that do not."""
    try:
        task = current_task()
    except RuntimeError:
        task = None
    outer = getattr(span, "_outer", None)
    lane = f"task {id(task):x}" if task else f"thread {get_ident():x}"
    return {"lane": lane, "within": outer and outer.span_id}


def _began(span: Span) -> datetime:
    return datetime.fromtimestamp(span._began + (span._clock or 0), UTC)


def _pointing(render: Render, pointer: str) -> bytes:
    return b'{"fixture":"%b",%b' % (pointer.encode(), render()[1:])
