"""JSON Lines with sentinels in every field. They follow from the contract, so a new field is covered."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from typing import Any

from pydantic import ValidationError

from hushtrace.evals.sentinel.texts import Sentinel
from hushtrace.schemas.catalog import FIELDS, MODELS, USAGE_FIELDS
from hushtrace.schemas.events import FEEDBACK, SCHEMA_VERSION
from hushtrace.schemas.fields import Privacy
from hushtrace.schemas.parsing import ADAPTER

_REQUIRED = {"tool": "lookup", "rule": "grounded", "verdict": "pass", "dropped_events": 1, "name": "helpful"}


def planted_lines(planted: list[Sentinel], run_id: str) -> list[bytes]:
    events = (event for sentinel in planted for event in _events(sentinel))
    envelope = {"run_id": run_id, "schema_version": SCHEMA_VERSION, "time": datetime.now(UTC).isoformat()}
    # With ids of its own, no event replaces another and hides a leak.
    lines = [
        json.dumps(envelope | {"event_id": f"e{number}", "span_id": f"s{number}"} | event)
        for number, event in enumerate(events)
    ]
    for text in (json.dumps(sentinel.text) for sentinel in planted):
        lines += [text, text[1:-1], f"[{text}]", f'{{"event": "run_started", "run_id": {text}']
    return [line.encode() for line in lines]


def is_flawless(line: bytes) -> bool:
    try:
        ADAPTER.validate_json(line, extra="forbid")
    except ValidationError:
        return False
    return True


def _events(sentinel: Sentinel) -> Iterator[dict[str, Any]]:
    text = sentinel.text
    for field in FIELDS:
        member = "usage" if field in USAGE_FIELDS else field
        homes = [kind for kind, model in MODELS.items() if member in model.__annotations__]
        # Feedback is stored by a path of its own.
        kinds = homes[-2:] if homes[-1] == FEEDBACK else homes[-1:]
        for kind, value in product(kinds, _values(field, sentinel)):
            yield _event(kind, {member: {field: value} if field in USAGE_FIELDS else value})
        yield _event(homes[-1], {member: [{text: text}]})
    unknown = {"messages": [{"content": text}], "prompt": text, text: text}
    for kind, model in MODELS.items():
        misplaced = dict.fromkeys(FIELDS.keys() - model.__annotations__.keys(), text)
        yield _event(kind, unknown | {"usage": unknown} | misplaced)


def _event(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    required = {name: value for name, value in _REQUIRED.items() if name in MODELS[kind].__required_keys__}
    return {"event": kind} | required | fields


def _values(field: str, sentinel: Sentinel) -> list[Any]:
    """A name is kept by design, so names get only credentials. Reasoning goes where it is declared."""
    spec, text = FIELDS[field], sentinel.text
    if spec.privacy is Privacy.NAME and not sentinel.credential:
        return []
    if sentinel.name == "reasoning" and spec.privacy in (Privacy.CONTENT, Privacy.ATTRIBUTES):
        return []
    if spec.type is dict:
        keys = [{text: "1"}] if sentinel.credential or spec.privacy is not Privacy.ATTRIBUTES else []
        return [{"sentinel": text}, *keys]
    return [text, f"retry with {text} later"] if sentinel.credential and spec.type is str else [text]
