"""The allow-list: what a field keeps of its value follows from its privacy class."""

import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from hushtrace.privacy.keys import DIGEST_FORMAT, SUBJECT_FORMAT, TENANT_FORMAT, TenantKey
from hushtrace.privacy.scrubbing import Scrubber
from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.fields import MAX_ATTRIBUTE, MAX_CODE, MAX_ENTRIES, MAX_ID, MAX_NAME, Privacy
from hushtrace.schemas.settings import Settings

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_NOT_ID = r"[\x00-\x20\x7f-\x9f]"
_NOT_CODE = r"[^A-Za-z0-9_.:/-]"
_OURS = f"{DIGEST_FORMAT}|{SUBJECT_FORMAT}|{TENANT_FORMAT}|[0-9a-f]{{32}}"
_LOOKAHEAD = 8192
"""How far past its limit a text is searched, so that the cut cannot halve a secret unseen."""

_unprintable = re.compile(rf"{_CONTROL}|[\ud800-\udfff]")
_not_id = re.compile(rf"{_NOT_ID}|[\ud800-\udfff]")
_not_code = re.compile(_NOT_CODE)
_ours = re.compile(_OURS)
_digest = re.compile(DIGEST_FORMAT)
_span_id = re.compile("[0-9a-f]{16}(?:[.][a-z0-9]{1,8})?")
_FOREIGN = {
    Privacy.ID: _not_id,
    Privacy.PSEUDONYM: _not_id,
    Privacy.NAME: _unprintable,
    Privacy.CODE: _not_code,
}
_SPAN_FIELDS = ("span_id", "parent_span_id", "call_id", "event_id")


class Redactor:
    """Cleans values by field name. Cleaning twice changes nothing, so every hop can do it."""

    def __init__(self, settings: Settings) -> None:
        self._scrubber = Scrubber(settings.scrub_patterns)
        self.keeps_content = settings.capture != "metadata"
        self.keeps_reasoning = self.keeps_content and settings.capture_reasoning
        self._kept_attributes = frozenset(settings.keep_attributes)
        self._cleaners: dict[Privacy, Callable[[str, Any, TenantKey], Any]] = {
            Privacy.SAFE: lambda field, value, key: value,
            Privacy.ID: self._id,
            Privacy.NAME: lambda field, value, key: self._text(value, MAX_NAME),
            Privacy.CODE: self._code,
            Privacy.PSEUDONYM: self._pseudonym,
            Privacy.DIGEST: self._digest,
            Privacy.REFERENCES: self._references,
            Privacy.ATTRIBUTES: self._attributes,
            Privacy.CONTENT: self._content,
            Privacy.REASONING: self._content,
        }

    def clean(self, field: str, value: Any, key: TenantKey) -> Any:
        """The value as it may be stored, within the field's bounds, or None if it may not be."""
        try:
            return self._cleaners[FIELDS[field].privacy](field, value, key)
        except Exception:
            return None

    def suspects(self, field: str, texts: list[str]) -> list[str]:
        """Those of a field's texts that `clean` may change. One search clears a whole column."""
        foreign = _FOREIGN.get(FIELDS[field].privacy)
        if foreign is None:
            return texts
        if not foreign.search("".join(texts)) and not self._scrubber.suspicious(texts):
            return []
        if len(texts) <= 8:
            return texts
        half = len(texts) // 2
        return self.suspects(field, texts[:half]) + self.suspects(field, texts[half:])

    def trusted(self, field: str) -> str | None:
        """An RE2 pattern for texts of this field that `clean` keeps even if they look suspect."""
        privacy = FIELDS[field].privacy
        if field in _SPAN_FIELDS:
            return f"^(?:{_span_id.pattern}|{_OURS})$"
        if privacy in (Privacy.ID, Privacy.PSEUDONYM, Privacy.CODE):
            return f"^(?:{_OURS})$"
        return f"^{DIGEST_FORMAT}$" if privacy is Privacy.DIGEST else None

    def _text(self, text: str, limit: int) -> str:
        window = _unprintable.sub("\ufffd", text[: limit + _LOOKAHEAD])
        scrubbed = self._scrubber.scrub(window)
        if len(text) > len(window):
            # Markers are shorter than what they replace, which could pull the cut edge into view.
            scrubbed = scrubbed[: -_LOOKAHEAD // 8]
        return scrubbed[:limit]

    def _harmless(self, text: str, limit: int, foreign: re.Pattern[str]) -> bool:
        if len(text) > limit or foreign.search(text):
            return False
        return bool(_ours.fullmatch(text)) or self._scrubber.scrub(text) == text

    def _id(self, field: str, text: str, key: TenantKey) -> str:
        if (field in _SPAN_FIELDS and _span_id.fullmatch(text)) or self._harmless(text, MAX_ID, _not_id):
            return text
        return _keyed(text, key)

    def _code(self, field: str, text: str, key: TenantKey) -> str:
        return text if self._harmless(text, MAX_CODE, _not_code) else _keyed(text, key)

    def _pseudonym(self, field: str, text: str, key: TenantKey) -> str:
        return text if self._harmless(text, MAX_ID, _not_id) else key.subject(text)

    def _digest(self, field: str, text: str, key: TenantKey) -> str:
        return text if not text or _digest.fullmatch(text) else _keyed(text, key)

    def _content(self, field: str, text: str, key: TenantKey) -> str | None:
        spec = FIELDS[field]
        kept = self.keeps_reasoning if spec.privacy is Privacy.REASONING else self.keeps_content
        return self._text(text, spec.max_length or 0) if kept else None

    def _references(self, field: str, given: Mapping[Any, Any], key: TenantKey) -> dict[str, str]:
        pairs = ((str(name), "" if v is None else str(v)) for name, v in islice(given.items(), MAX_ENTRIES))
        return {self._id(field, name, key): self._id(field, v, key) for name, v in pairs if name}

    def _attributes(self, field: str, given: Mapping[Any, Any], key: TenantKey) -> dict[str, str]:
        return {
            self._text(str(name), MAX_NAME): self._attribute(str(name), value, key)
            for name, value in islice(given.items(), MAX_ENTRIES)
            if isinstance(value, str | int | float)
        }

    def _attribute(self, name: str, value: str | float, key: TenantKey) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if _digest.fullmatch(text):
            return text
        if self.keeps_content or name in self._kept_attributes:
            return self._text(text, MAX_ATTRIBUTE)
        plain = re.fullmatch(r"true|false|-?\d+(\.\d+)?(e[-+]\d+)?", text)
        return text if plain and self._harmless(text, MAX_CODE, _not_id) else _keyed(text, key)


def _keyed(text: str, key: TenantKey) -> str:
    return key.digest(text.encode(errors="surrogatepass"))
