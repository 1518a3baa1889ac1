"""Take personal data out of a whole value too, for content that is kept outside the vault."""

from typing import Any

from hushtrace.privacy.credentials import CredentialScrubber
from hushtrace.privacy.keys import TenantKey


class FullScrubber(CredentialScrubber):
    def clean(self, value: Any, key: TenantKey) -> Any:
        if isinstance(value, dict):
            value = {name: self._labelled(name, item) for name, item in value.items()}
        return super().clean(self._labelled("", value) if type(value) is int else value, key)

    def _labelled(self, name: str, item: Any) -> Any:
        """Some numbers are known only by the word before them, which may be their key."""
        if type(item) is int or (isinstance(item, str) and len(item) <= 64):
            label = f"{name[-64:].replace('_', ' ')}: "
            scrubbed = self._scrubber.scrub(f"{label}{item}")
            if scrubbed != f"{label}{item}" and scrubbed.startswith(label):
                return scrubbed.removeprefix(label)
        return item

    def _text(self, text: str) -> str:
        return self._scrubber.scrub(super()._text(text))
