"""One line of JSON to one valid event, or to a reason that quotes nothing from the line."""

import json
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from hushtrace.schemas.catalog import EVENT_FIELDS, MODELS, USAGE_FIELDS
from hushtrace.schemas.events import SCHEMA_VERSION, Event
from hushtrace.schemas.fields import MAX_COUNT, MAX_ENTRIES, MAX_EVENT_BYTES, Privacy
from hushtrace.schemas.records import Refused

ADAPTER: TypeAdapter[Any] = TypeAdapter(Event)
_validate = ADAPTER.validator.validate_json
_MAPS = [
    name for name, spec in EVENT_FIELDS.items() if spec.privacy in (Privacy.ATTRIBUTES, Privacy.REFERENCES)
]


def lines(text: bytes) -> list[bytes]:
    """JSON Lines as its lines. A text that is one JSON object is one event, however it is laid out."""
    split = text.splitlines()
    with suppress(orjson.JSONDecodeError):
        spread = len(text) <= MAX_EVENT_BYTES and sum(1 for line in split if line.strip()) > 1
        if spread and isinstance(orjson.loads(text.removeprefix(BOM_UTF8)), dict):
            return [text]
    return split


def parse(line: bytes) -> dict[str, Any]:
    """Validate one event. What had to be left out of it is counted in its `dropped_fields`."""
    if len(line) > MAX_EVENT_BYTES:
        raise Refused(f"an event may take at most {MAX_EVENT_BYTES:,} bytes")
    try:
        event: dict[str, Any] = _validate(line, extra="forbid")
    except ValidationError:
        return _salvage(line)
    return event


def _salvage(line: bytes) -> dict[str, Any]:
    """Keep an event whose only faults are unknown fields, overfull maps or broken characters."""
    try:
        given = json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        raise Refused("not valid JSON; each line must hold one whole event") from None
    if not isinstance(given, dict):
        raise Refused("not a JSON object; each line must hold one event")
    version, kind = given.get("schema_version"), given.get("event")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise Refused(f"newer than version {SCHEMA_VERSION}; upgrade Hushtrace", "schema_version")
    if not isinstance(kind, str) or kind not in MODELS:
        raise Refused(f"must be one of {', '.join(MODELS)}", "event")
    dropped = _prune(given, MODELS[kind].__annotations__)
    try:
        event: dict[str, Any] = _validate(json.dumps(given, ensure_ascii=False).encode(errors="replace"))
    except ValidationError as error:
        raise _refusal(error.errors(include_input=False)[0]) from None
    except RecursionError:
        raise Refused("nested too deeply") from None
    if dropped:
        event["dropped_fields"] = min(dropped + (event.get("dropped_fields") or 0), MAX_COUNT)
    return event


def _prune(given: dict[str, Any], known: dict[str, Any]) -> int:
    dropped = sum(given.pop(name) is not None for name in given.keys() - known.keys())
    for name in _MAPS:
        if isinstance(entries := given.get(name), dict) and len(entries) > MAX_ENTRIES:
            given[name] = dict(list(entries.items())[:MAX_ENTRIES])
            dropped += len(entries) - MAX_ENTRIES
    if isinstance(usage := given.get("usage"), dict):
        dropped += _prune(usage, USAGE_FIELDS)
    return dropped


def _refusal(error: ErrorDetails) -> Refused:
    # Deeper parts of the location are map keys, which are the user's text.
    path = error["loc"][1:3] if error["loc"][1:2] == ("usage",) else error["loc"][1:2]
    return Refused(error["msg"], ".".join(map(str, path)))
