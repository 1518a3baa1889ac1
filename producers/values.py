"""The one way from a user's value into an event: redacted, within its bounds, or left out and counted."""

from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any

from pydantic_core import SchemaValidator

from hushtrace.privacy.keys import TenantKey
from hushtrace.privacy.media import without_media
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.checking import schema
from hushtrace.schemas.fields import MAX_NAME, Privacy

Moment = datetime | float | str
"""A datetime (local time if naive), seconds since 1970, or ISO 8601 text."""

UNNAMED = "unnamed"
_REMEMBERED = 1024
_LAST_SECOND = 2**32 - 1
_EXCERPTS = {
    field: spec.privacy
    for field, spec in FIELDS.items()
    if spec.type is str and spec.privacy in (Privacy.CONTENT, Privacy.REASONING)
}


@cache
def _validator(field: str) -> Callable[[Any], Any]:
    return SchemaValidator(schema(FIELDS[field].annotation)).validate_python


class Values:
    """Nothing here raises."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self.keeps_content = redactor.keeps_content
        self.keeps_reasoning = redactor.keeps_reasoning
        self.keeps_fixtures = False
        """Set by a producer that has somewhere to send them."""
        self.invalid = 0
        """An excerpt that is empty, or that the capture level does not keep, is no invalid value."""
        self.invalid_fields: set[str] = set()
        kept = {Privacy.CONTENT: redactor.keeps_content, Privacy.REASONING: redactor.keeps_reasoning}
        self._unwanted = {field for field, privacy in _EXCERPTS.items() if not kept[privacy]}
        # Names and codes repeat, and scrubbing one costs more than the rest of a span.
        self._harmless: dict[str, set[str]] = {
            field: set() for field, spec in FIELDS.items() if spec.privacy in (Privacy.NAME, Privacy.CODE)
        }
        self.names = self._harmless["tool"]
        """Names of calls that are known to need no cleaning."""

    def clean(self, field: str, value: Any, key: TenantKey) -> Any:
        """The value as the field may hold it, or None."""
        if value is None:
            return None
        harmless = self._harmless.get(field) if type(value) is str else None
        if harmless and value in harmless:
            return value
        try:
            if field in self._unwanted or (field in _EXCERPTS and not (value := str(value))):
                return None
            cleaned = self._clean(field, value, key)
        except Exception:
            cleaned = None
        if cleaned is None:
            self.invalid += 1
            self.invalid_fields.add(field)
        elif harmless is not None and cleaned == value and len(value) <= MAX_NAME:
            if len(harmless) >= _REMEMBERED:
                harmless.clear()
            harmless.add(value)
        return cleaned

    def fields(self, key: TenantKey, given: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that survive cleaning."""
        return {
            field: cleaned
            for field, value in given.items()
            if value is not None and (cleaned := self.clean(field, value, key)) is not None
        }

    def _clean(self, field: str, value: Any, key: TenantKey) -> Any:
        spec = FIELDS[field]
        if isinstance(value, Enum):
            value = value.value
        if spec.privacy is Privacy.SAFE:
            return self._redactor.clean(field, _validator(field)(value), key)
        if spec.type is str:
            text = str(value)
            if field in _EXCERPTS:
                text = without_media(text)
            return self._redactor.clean(field, text, key) if text else None
        if not isinstance(value, Mapping):
            value = dict.fromkeys([value] if isinstance(value, str) else value)
        entries = self._redactor.clean(field, value, key)
        self.invalid += len(value) - len(entries)
        return entries

    def subject(self, subject: Any, key: TenantKey) -> str | None:
        try:
            return key.subject(str(subject))
        except Exception:
            self.invalid += 1
            return None

    def seconds(self, at: Any) -> float | None:
        """A `Moment` as seconds since 1970."""
        try:
            moment = datetime.fromisoformat(at) if isinstance(at, str) else at
            seconds = moment.timestamp() if isinstance(moment, datetime) else float(moment)
            if 0 <= seconds <= _LAST_SECOND:
                return seconds
        except Exception:
            pass
        self.invalid += 1
        return None
