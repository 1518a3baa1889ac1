"""Take the credentials and media out of a whole value, and leave the rest as it is."""

import re
from functools import lru_cache, partial
from typing import Any

from hushtrace.privacy.keys import TenantKey
from hushtrace.privacy.media import Media, described, replace_media, whole_media
from hushtrace.privacy.patterns import RULES
from hushtrace.privacy.scrubbing import CUSTOM, Scrubber, names_a_secret
from hushtrace.schemas.settings import Settings

_PERSONAL = {rule.name for rule in RULES} & {"email", "iban", "resident_id", "card", "ssn", "ip", "phone"}
CREDENTIAL_MARKER = rf"\[(?:{'|'.join(sorted({rule.name for rule in RULES} - _PERSONAL))}|{CUSTOM})\]"
_REMOVED = "[secret]"
_PIECE, _MARGIN = 128 << 10, 8 << 10
_word = re.compile(r"[\w.-]{1,64}")
_names_a_secret = lru_cache(1024)(names_a_secret)


def _is_label(text: Any) -> bool:
    """Whether this is one word that says that a credential follows."""
    return isinstance(text, str) and bool(_word.fullmatch(text)) and _names_a_secret(text)


class CredentialScrubber:
    """The user's own patterns and scrubber apply too: they say what may be kept nowhere."""

    def __init__(self, settings: Settings) -> None:
        self._scrubber, self._own = Scrubber(settings.scrub_patterns), settings.scrubber

    def clean(self, value: Any, key: TenantKey) -> Any:
        """Takes and gives decoded JSON. Raises if the user's scrubber does."""
        if isinstance(value, str):
            if media := whole_media(value):
                return _stand_in(media, key)
            return replace_media(self._text(value), lambda media: _stand_in(media, key))
        if isinstance(value, list):
            # A header as a pair, or an option in a command line.
            labels = [v if len(value) == 2 or (isinstance(v, str) and v[:2] == "--") else None for v in value]
            pairs = zip([None, *labels], value, strict=False)
            return [self._member(item, _is_label(label), key) for label, item in pairs]
        if not isinstance(value, dict):
            return value
        if media := described(value):
            return _stand_in(media, key)
        named = any(_is_label(value.get(label)) for label in ("name", "key", "Name", "Key"))
        return {
            self._text(name): self._member(
                item, _names_a_secret(name[-200:]) or (named and name.lower() == "value"), key
            )
            for name, item in value.items()
        }

    def _member(self, value: Any, secret: bool, key: TenantKey) -> Any:
        return _REMOVED if secret and value and value is not True else self.clean(value, key)

    def _text(self, text: str) -> str:
        """In pieces, since a search can take a hundred times its text's memory. No cut is near a match."""
        text = self._own(text) if self._own else text
        scrub, pieces, start = partial(self._scrubber.scrub, spared=_PERSONAL), [], 0
        for cut in range(_PIECE, len(text), _PIECE):
            if scrub(near := text[cut - _MARGIN : cut + _MARGIN]) == near:
                pieces.append(scrub(text[start:cut]))
                start = cut
        return "".join([*pieces, scrub(text[start:])])


def _stand_in(media: Media, key: TenantKey) -> str:
    return f"[media {media.type};{media.size} {key.digest(media.hash.encode())}]"
