"""The allow-list: what a field keeps of its value follows from its privacy class."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from hushtrace.privacy.keys import DIGEST_FORMAT, SUBJECT_FORMAT, TENANT_FORMAT, TenantKey
from hushtrace.privacy.patterns import PERSONAL_KEY
from hushtrace.privacy.scrubbing import CUSTOM, MARKER, Scrubber, names_a_secret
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
_marker = re.compile(MARKER)
_half_marker = re.compile(r"\[[a-z_]{0,16}\Z")
_personal_key = re.compile(PERSONAL_KEY)
_number = re.compile(r"true|false|-?\d+(\.\d+)?(e[-+]\d+)?", re.ASCII)
METADATA_ATTRIBUTE = f"^({DIGEST_FORMAT}|{MARKER}|{_number.pattern})$"
"""The values that any attribute may have at the `metadata` level."""
_label = re.compile(r"[\w.:/@+-]{1,128}", re.ASCII)
_own_unit = re.compile("unit_[0-9a-f]{16}")
_span_id = re.compile("[0-9a-f]{16}(?:[.][a-z0-9]{1,8})?")
_FOREIGN = {
    Privacy.ID: _not_id,
    Privacy.PSEUDONYM: _not_id,
    Privacy.NAME: _unprintable,
    Privacy.CODE: _not_code,
}
_SPAN_FIELDS = ("span_id", "parent_span_id", "call_id", "event_id")
_REQUIRED_NAMES = ("tool", "rule")
_REMOVED = "[secret]"
_SPARED: dict[str, Collection[str]] = {
    field: ("ip",) for field in FIELDS if field == "release" or field.endswith("_version")
} | {
    "model": ("ip", "secret", CUSTOM),
    "provider": (CUSTOM,),
    "tenant_hash": (CUSTOM,),
}
"""Rules that pass over a one-word value: `10.2.3.4` is a release, and a changed model has no price."""


class Redactor:
    """Cleans values by field name. Cleaning twice changes nothing, so every hop can do it."""

    def __init__(self, settings: Settings) -> None:
        self._scrubber = Scrubber(settings.scrub_patterns)
        self._own_scrubber = settings.scrubber
        self.keeps_content = settings.capture != "metadata"
        self.keeps_reasoning = self.keeps_content and settings.capture_reasoning
        self._kept_attributes = frozenset(settings.keep_attributes)
        self._cleaners: dict[Privacy, Callable[[str, Any, TenantKey], Any]] = {
            Privacy.SAFE: lambda field, value, key: self._units(value, key) if field == "units" else value,
            Privacy.ID: self._id,
            Privacy.NAME: self._name,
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
        if foreign is None or self._own_scrubber:
            return texts
        fits = max(map(len, texts), default=0) <= (FIELDS[field].max_length or 0)
        if fits and not foreign.search("".join(texts)) and not self._scrubber.suspicious(texts):
            return []
        if len(texts) <= 4:
            return texts
        # Many small parts, since halving would search most of a long column again at every level.
        size = 64 if len(texts) > 64 else 4
        parts = (texts[start : start + size] for start in range(0, len(texts), size))
        return [text for part in parts for text in self.suspects(field, part)]

    def trusted(self, field: str) -> str | None:
        """An RE2 pattern for texts of this field that `clean` keeps even if they look suspect."""
        privacy = FIELDS[field].privacy
        if field in _SPAN_FIELDS:
            return f"^(?:{_span_id.pattern}|{_OURS})$"
        if privacy in (Privacy.ID, Privacy.PSEUDONYM, Privacy.CODE):
            return f"^(?:{_OURS})$"
        return f"^{DIGEST_FORMAT}$" if privacy is Privacy.DIGEST else None

    def _scrub(self, text: str, spared: Collection[str] = ()) -> str:
        """Raises if the user's scrubber fails. The rules come after it, so it cannot weaken them."""
        if self._own_scrubber and CUSTOM not in spared:
            # Raises TypeError for anything but text.
            text = _unprintable.sub("\ufffd", self._own_scrubber(text))[: len(text) + _LOOKAHEAD]
        return self._scrubber.scrub(text, spared)

    def _text(self, text: str, limit: int) -> str:
        window = _unprintable.sub("\ufffd", text[: limit + _LOOKAHEAD])
        scrubbed = self._scrub(window)
        if len(text) > len(window):
            # Markers are shorter than what they replace, which could pull the cut edge into view.
            scrubbed = self._scrubber.scrub(scrubbed[: -_LOOKAHEAD // 8])
        for _ in range(4):
            if len(scrubbed) <= limit:
                return scrubbed
            # What a cut leaves can be a new match, which the next hop would otherwise replace.
            scrubbed = self._scrubber.scrub(_half_marker.sub("", scrubbed[:limit]))
        return _REMOVED

    def _harmless(self, text: str, limit: int, foreign: re.Pattern[str], field: str = "") -> bool:
        if len(text) > limit or foreign.search(text):
            return False
        try:
            return bool(_ours.fullmatch(text)) or self._scrub(text, _spared(field, text)) == text
        except Exception:
            return False

    def _name(self, field: str, text: str, key: TenantKey) -> str | None:
        if _digest.fullmatch(text) or (
            field in _SPARED and self._harmless(text, MAX_NAME, _unprintable, field)
        ):
            return text
        try:
            return self._text(text, MAX_NAME)
        except Exception:
            return _stand_in(text, key) if field in _REQUIRED_NAMES else None

    def _id(self, field: str, text: str, key: TenantKey) -> str:
        if (field in _SPAN_FIELDS and _span_id.fullmatch(text)) or self._harmless(text, MAX_ID, _not_id):
            return text
        return _stand_in(text, key)

    def _code(self, field: str, text: str, key: TenantKey) -> str:
        return text if self._harmless(text, MAX_CODE, _not_code) else _stand_in(text, key)

    def _pseudonym(self, field: str, text: str, key: TenantKey) -> str:
        return text if self._harmless(text, MAX_ID, _not_id, field) else key.subject(text)

    def _digest(self, field: str, text: str, key: TenantKey) -> str:
        return text if not text or _digest.fullmatch(text) else _keyed(text, key)

    def _content(self, field: str, text: str, key: TenantKey) -> str | None:
        spec = FIELDS[field]
        kept = self.keeps_reasoning if spec.privacy is Privacy.REASONING else self.keeps_content
        return self._text(text, spec.max_length or 0) if kept else None

    def _references(self, field: str, given: Mapping[Any, Any], key: TenantKey) -> dict[str, str]:
        pairs = ((str(name), "" if v is None else str(v)) for name, v in islice(given.items(), MAX_ENTRIES))
        return {
            self._id(field, name, key): self._id(field, v, key)
            if v != _REMOVED and not (v and names_a_secret(name))
            else _REMOVED
            for name, v in pairs
            if name
        }

    def _units(self, given: Mapping[str, int], key: TenantKey) -> dict[str, int]:
        """A unit's name is text too. Its stand-in keeps to the letters that the contract allows."""
        return {
            name
            if _own_unit.fullmatch(name) or self._harmless(name, MAX_CODE, _not_code, "provider")
            else f"unit_{_stand_in(name, key)[-16:]}": count
            for name, count in given.items()
        }

    def _attributes(self, field: str, given: Mapping[Any, Any], key: TenantKey) -> dict[str, str]:
        kept = {}
        for given_name, value in islice(given.items(), MAX_ENTRIES):
            if isinstance(value, str | int | float):
                with suppress(Exception):
                    name = self._text(str(given_name), MAX_NAME)
                    secret = any(map(names_a_secret, {name, str(given_name)}))
                    kept[name] = _REMOVED if secret else self._attribute(name, value, key)
        return kept

    def _attribute(self, name: str, value: str | float, key: TenantKey) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if _digest.fullmatch(text) or _marker.fullmatch(text):
            return text
        if _personal_key.search(name) and sum(map(str.isdigit, text[:MAX_ATTRIBUTE])) >= 7:
            return _keyed(text, key)
        if self.keeps_content or name in self._kept_attributes:
            return self._text(text, MAX_ATTRIBUTE)
        return (
            text if _number.fullmatch(text) and self._harmless(text, MAX_CODE, _not_id) else _keyed(text, key)
        )


def _spared(field: str, text: str) -> Collection[str]:
    return _SPARED[field] if field in _SPARED and _label.fullmatch(text) else ()


def _keyed(text: str, key: TenantKey) -> str:
    return key.digest(text.encode(errors="surrogatepass"))


def _stand_in(text: str, key: TenantKey) -> str:
    """Rows are joined, charged and erased by these, so rotation must not change them."""
    return _keyed(text, key.first)
