"""One span as events. What needs several spans, such as charging a call once, is left to the pipeline."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from hushtrace.privacy.digests import canonical
from hushtrace.privacy.keys import TenantKey
from hushtrace.privacy.redaction import Redactor
from hushtrace.producers.otel.facts import Facts, Reader, find, parsed, with_events
from hushtrace.producers.otel.model_calls import model_call
from hushtrace.producers.otel.span import Span
from hushtrace.producers.otel.vocabularies import (
    AGENT,
    ASIDE,
    EMBEDDING,
    MODEL,
    NOT_CALLS,
    ONE_CALL_SCOPES,
    OUTCOMES,
    TOOL,
    UNFINISHED,
    WRAPPERS,
)
from hushtrace.producers.reasoning import split_reasoning
from hushtrace.producers.values import UNNAMED, Values
from hushtrace.schemas.events import SCHEMA_VERSION
from hushtrace.schemas.fields import MAX_ID
from hushtrace.schemas.settings import Settings

Event = dict[str, Any]

_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_NS = 2**64
_LONGEST_NS = 366 * 86_400 * 10**9
_STATUSES = {exception: status for status, names in OUTCOMES.items() for exception in names.split()}
_WRAPPERS = [(mark.split("."), [part.split(".") for part in parts.split()]) for mark, parts in WRAPPERS]
_MARKS = frozenset(mark[0] for mark, _ in _WRAPPERS)
_identifier = re.compile(
    r"(?:(?:execute_tool|execute_task|invoke_agent|Tool:) )?([A-Za-z_][\w.-]{0,63})", re.ASCII
).fullmatch
_class = re.compile(r"(?:\w{1,64}\.){0,8}(\w{1,64})", re.ASCII).fullmatch
_leading_class = re.compile(
    rf"({'|'.join(_STATUSES)}|[A-Z]\w{{0,50}}(?:Error|Exception))[:(]", re.ASCII
).match
_reasoning = re.compile(r"""["'](?:reasoning(?:_content|Content)?|thinking|thought)\\*["']""").search
_call_ids = re.compile(rb"""(?:tool_call_id\\*["']?[:=] ?|"id":(?="lc_))\\*["'][\w-]+""")


class SpanMapper:
    """Keeps nothing between spans that changes a result, and may be shared by threads."""

    def __init__(self, settings: Settings) -> None:
        self._reader = Reader(settings.subject_attributes)
        self._values = Values(Redactor(settings))
        self._kept = settings.keep_attributes
        # Every span of a conversation repeats its id, and scrubbing one costs as much as the rest.
        self._conversation = lru_cache(1024)(self._values.clean)

    def events(self, span: Span, key: TenantKey) -> list[Event]:
        """Valid, redacted events: the span's ending, and the run's if the span is a root."""
        facts = self._reader.facts(with_events(span))
        kind = ASIDE if span.name.endswith(NOT_CALLS) else facts.kind()
        if kind == UNFINISHED:
            return []
        root = span.remote_parent or not span.parent_span_id
        event = self._envelope(span, facts, key, root)
        if kind == ASIDE or (root and kind in (MODEL, EMBEDDING)):
            event["incidental"] = True
        texts = _outcome(span, facts, kind, lambda text: self._values.clean("name", text, key))
        event["status"] = texts.pop("status")
        if self._values.keeps_content:
            texts |= self._excerpts(span, facts, kind)
        if texts:
            event |= self._values.fields(key, texts)

        if kind in (MODEL, EMBEDDING):
            call = self._model(span, facts, key, kind)
        elif kind == TOOL:
            call = self._tool(span, facts, key)
        elif root:
            return [event | self._run(span, facts.text("agent") or _name(span, facts, kind), key)]
        else:
            name = self._values.clean("name", _name(span, facts, kind), key)
            step_type = "other" if kind == ASIDE else kind
            event.update(event="step_finished", step_type=step_type, name=name or step_type)
            return [event]
        if not root:
            return [event | call]
        run = event | self._run(span, facts.text("agent"), key)
        del run["span_id"]
        run.pop("parent_span_id", None)
        return [event | call, run]

    def _envelope(self, span: Span, facts: Facts, key: TenantKey, root: bool) -> Event:
        end = max(span.start_ns, span.end_ns, 0)
        event: Event = {
            "schema_version": SCHEMA_VERSION,
            "event_id": span.span_id,
            "tenant_hash": key.tenant_hash,
            "run_id": span.trace_id,
            "trace_id": span.trace_id,
            "span_id": span.span_id,
            "time": _EPOCH + timedelta(0, 0, min(end, _LAST_NS) // 1000),
        }
        if span.parent_span_id:
            event["parent_span_id"] = span.parent_span_id
        if end - span.start_ns <= _LONGEST_NS:
            event["duration_ms"] = (end - span.start_ns) / 1e6
        if user := facts.text("user") or (root and self._reader.facts(span.resource).text("user")):
            event["subject_hash"] = key.subject(user)
        if conversation := facts.text("conversation"):
            clean = self._conversation if len(conversation) <= MAX_ID else self._values.clean
            event["conversation_id"] = clean("conversation_id", conversation, key)
        if isinstance(release := facts.text("release") or span.resource.get("service.version"), str):
            event["release"] = self._values.clean("release", release, key)
        if self._kept:
            given = {**span.resource, **span.attributes}
            if kept := {name: given[name] for name in self._kept if name in given}:
                event["attributes"] = self._values.clean("attributes", kept, key)
        return event

    def _run(self, span: Span, name: str | None, key: TenantKey) -> Event:
        names = (name, span.attributes.get("http.route"), span.resource.get("service.name"), UNNAMED)
        name = self._values.clean("name", next(name for name in names if name and isinstance(name, str)), key)
        return {"event": "run_finished", "event_id": f"{span.span_id}.r", "name": name}

    def _model(self, span: Span, facts: Facts, key: TenantKey, kind: str) -> Event:
        fields, usage = model_call(span, facts, kind == EMBEDDING)
        call = self._values.fields(key, fields)
        call["event"] = "model_call_completed"
        # The same request under the same parent is a retry if it follows a failure, and else a new call.
        request = span.scope if span.scope in ONE_CALL_SCOPES else facts.text("input")
        if request and span.parent_span_id:
            call["call_id"] = key.first.digest(f"{span.parent_span_id} {request}".encode(errors="replace"))
        if usage:
            call["usage"] = usage | self._values.fields(key, {"service_tier": facts.text("service_tier")})
        return call

    def _tool(self, span: Span, facts: Facts, key: TenantKey) -> Event:
        """A name that may be content becomes a digest, so that two tools still differ."""
        name = facts.text("tool") or _name(span, facts, TOOL) or key.first.digest(canonical(span.name) or b"")
        call = {"event": "tool_call_completed", "tool": self._values.clean("tool", name, key) or UNNAMED}
        for field, fact in ("argument_digest", "arguments"), ("result_digest", "result"):
            value = next(facts.values(fact), None)
            if value is not None and (data := canonical(_unwrapped(value))):
                call[field] = key.digest(_call_ids.sub(b"", data) if b"tool_call_id" in data else data)
        return call

    def _excerpts(self, span: Span, facts: Facts, kind: str) -> Event:
        texts = {"error_message": facts.text("error_message") or span.status_message} if span.error else {}
        sides = ("arguments", "result") if kind == TOOL else ("input", "output")
        for field, fact in zip(("input_excerpt", "output_excerpt"), sides, strict=True):
            if (value := next(facts.values(fact), None)) is not None:
                texts[field] = _excerpt(_unwrapped(value))
        return {field: text for field, text in texts.items() if text}


def _excerpt(value: Any) -> str:
    """Without reasoning. Nothing, if some remains in a form that cannot be taken apart, such as cut JSON."""
    text = value if isinstance(value, str) else split_reasoning(canonical(value) or b"")[0]
    return "" if _reasoning(text) else text


def _name(span: Span, facts: Facts, kind: str) -> str | None:
    """A span's own name may be a task, a URL or a query, so it must look like an identifier."""
    if kind == AGENT and (agent := facts.text("agent")):
        return agent
    for name in (facts.text("label") if kind != ASIDE else None, span.name):
        if name and (match := _identifier(name)):
            return match[1]
    return None


def _outcome(span: Span, facts: Facts, kind: str, scrub: Callable[[str], str | None]) -> Event:
    """The status, and the class of the exception: never its text."""
    marked = facts.text("level") == "ERROR" or (kind == TOOL and "error" in facts.texts("tool_status"))
    if not (span.error or marked or span.attributes.get("error.type")):
        return {"status": "ok"}
    # Scrubbed whole, before its module is cut off: a token with dots in it looks like a class.
    named = (
        *(_class(scrub(text) or "") for text in facts.texts("error")),
        _leading_class(span.status_message),
    )
    code = next((match[1] for match in named if match), None)
    status = _STATUSES.get(code or "", "error")
    return {"status": status} if status == "ok" else {"status": status, "error_code": code}


def _unwrapped(value: Any) -> Any:
    """Arguments or a result without the ids that a framework adds anew for each call."""
    if not isinstance(value, dict) or _MARKS.isdisjoint(value):
        return value
    for mark, parts in _WRAPPERS:
        if find(value, mark) is not None:
            value = next((parsed(found) for part in parts if (found := find(value, part)) is not None), value)
    return value
