"""Every field of the contract by name, read off the models. A name means the same in every event."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from hushtrace.schemas.checking import Bounds
from hushtrace.schemas.events import Event, Usage
from hushtrace.schemas.fields import Privacy


@dataclass(frozen=True)
class Spec:
    annotation: Any
    """The type with its bounds, without `None`."""
    type: Any
    privacy: Privacy
    max_length: int | None


def _spec(hint: Any) -> Spec:
    while get_origin(hint) in (Required, Union, UnionType):
        hint = get_args(hint)[0]
    base, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint, Privacy.SAFE)
    privacy = next(mark for mark in marks if isinstance(mark, Privacy))
    length = next((mark.limits.get("max_length") for mark in marks if isinstance(mark, Bounds)), None)
    return Spec(hint, str if get_origin(base) is Literal else get_origin(base) or base, privacy, length)


def _specs(*models: Any) -> Iterator[tuple[str, Spec]]:
    hints = {name: hint for model in models for name, hint in model.__annotations__.items()}
    return ((name, _spec(hint)) for name, hint in hints.items())


MODELS: dict[str, Any] = {
    get_args(_spec(model.__annotations__["event"]).annotation)[0]: model
    for model in get_args(get_args(Event)[0])
}
EVENT_FIELDS = dict(_specs(*MODELS.values()))
USAGE_FIELDS = dict(_specs(Usage))
FIELDS = {name: spec for name, spec in (EVENT_FIELDS | USAGE_FIELDS).items() if name != "usage"}
"""The flat form, with the members of `usage` in its place: one column of the event table each."""
EXCERPTS = [name for name, spec in FIELDS.items() if spec.privacy in (Privacy.CONTENT, Privacy.REASONING)]
"""The fields that hold free text, which only a capture level above `metadata` keeps."""
