"""Ask a span for a fact, whichever vocabulary it speaks. A value of the wrong type counts as absent."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from hushtrace.producers.otel.span import Span
from hushtrace.producers.otel.vocabularies import ASIDE, HINTS, VOCABULARIES, Vocabulary
from hushtrace.schemas.fields import MAX_COUNT

_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_KINDS = [
    (
        attribute,
        {value: kind for kind, v in kinds.items() for value in (v.split() if isinstance(v, str) else v)},
    )
    for vocabulary in VOCABULARIES
    for attribute, kinds in vocabulary.kinds.items()
]
_HINTS = [(attribute, kind) for kind, attributes in HINTS for attribute in attributes.split()]


class Source(NamedTuple):
    attribute: str
    path: Sequence[str]
    blanks: tuple[str, ...]


class Plan(NamedTuple):
    """What is worth reading in spans that have a given set of attributes."""

    sources: dict[str, list[Source]]
    kinds: list[tuple[str, dict[str, str]]]
    hint: str


class Reader:
    """All vocabularies as one. Spans come in few shapes, so each shape's sources are found once."""

    def __init__(self, subject_attributes: Sequence[str]) -> None:
        own = Vocabulary({}, {"user": " ".join(subject_attributes)})
        self._sources = [
            (fact, Source(attribute, path.split(".") if path else (), ("", *words.blanks)), words.needs)
            for words in (own, *VOCABULARIES)
            for fact, sources in words.facts.items()
            for attribute, _, path in (source.partition(">") for source in sources.split())
        ]
        read = (source.attribute for _, source, _ in self._sources)
        self._known = frozenset(read).union(dict(_KINDS), dict(_HINTS))
        self._plan = lru_cache(1024)(self._make_plan)

    def _make_plan(self, present: frozenset[str]) -> Plan:
        sources: dict[str, list[Source]] = {}
        for fact, source, needs in self._sources:
            if source.attribute in present and (not needs or needs in present):
                sources.setdefault(fact, []).append(source)
        hint = next((kind for attribute, kind in _HINTS if attribute in present), ASIDE)
        return Plan(sources, [table for table in _KINDS if table[0] in present], hint)

    def facts(self, attributes: Mapping[str, Any]) -> "Facts":
        return Facts(attributes, self._plan(self._known.intersection(attributes)))


def with_events(span: Span) -> Mapping[str, Any]:
    """The span's attributes, and those of its events as `event/attribute`."""
    if not span.events:
        return span.attributes
    found = {
        name if event == _DETAILS_EVENT else f"{event}/{name}": value
        for event, attributes in span.events
        for name, value in attributes.items()
    }
    found.update(span.attributes)
    return found


class Facts:
    __slots__ = ("_attributes", "_parsed", "_plan", "_sources")

    def __init__(self, attributes: Mapping[str, Any], plan: Plan) -> None:
        self._attributes, self._plan, self._sources = attributes, plan, plan.sources
        self._parsed: dict[str, Any] = {}

    def kind(self) -> str:
        for attribute, kinds in self._plan.kinds:
            if isinstance(value := self._attributes[attribute], str) and value in kinds:
                return kinds[value]
        return self._plan.hint

    def _read(self, source: Source, parse: bool = False) -> Any:
        attribute, path, blanks = source
        value = self._attributes[attribute]
        if isinstance(value, str) and value in blanks:
            return None
        if not (path or parse):
            return value
        if attribute not in self._parsed:
            self._parsed[attribute] = parsed(value)
        return find(self._parsed[attribute], path)

    def values(self, fact: str) -> Iterator[Any]:
        """Each value given for the fact, with JSON parsed."""
        for source in self._sources.get(fact, ()):
            if (value := self._read(source, parse=True)) is not None:
                yield value

    def texts(self, fact: str) -> list[str]:
        return [text for source in self._sources.get(fact, ()) if (text := _text(self._read(source)))]

    def text(self, fact: str) -> str | None:
        for source in self._sources.get(fact, ()):
            value = self._read(source)
            if text := value if type(value) is str else _text(value):
                return text
        return None

    def number(self, fact: str) -> float | None:
        for source in self._sources.get(fact, ()):
            if (found := number(self._read(source))) is not None:
                return found
        return None


def _text(value: Any) -> str | None:
    """Of a list, such as the finish reasons, the first."""
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple)) and value:
        value = value[0]
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str) or (type(value) is int and value.bit_length() < 256) else None


def number(value: Any) -> float | None:
    """A count or an amount, be it written as a number or as text."""
    if type(value) is str:
        value = parsed(value)
    return value if type(value) in (int, float) and 0 <= value <= MAX_COUNT else None


def parsed(value: Any) -> Any:
    """What a text holds if it is JSON, else the value itself."""
    if not isinstance(value, str):
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        return value


def find(value: Any, path: Sequence[str]) -> Any:
    for part in path:
        if isinstance(value, dict):
            value = value.get(part)
        elif part == "0" and isinstance(value, (list, tuple)) and value:
            value = value[0]
        else:
            return None
    return value
