"""Find credentials and personal data in text. RE2 keeps the time linear."""

from collections.abc import Iterable

import re2

from hushtrace.schemas.settings import ConfigurationError

RULES = {
    "email": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "api_key": r"\b(?:sk|pk|rk)[-_][\w-]{16,}|\bAKIA[0-9A-Z]{16}\b|\bgh[pousr]_\w{30,}",
    "jwt": r"\beyJ[\w-]+\.[\w-]+\.[\w-]*",
    "authorization": r"(?i:\bbearer\s+[\w.~+/=-]{8,})",
}


class Scrubber:
    def __init__(self, patterns: Iterable[str] = ()) -> None:
        rules = [*RULES.items(), *(("custom", pattern) for pattern in patterns)]
        try:
            self._rules = [(f"[{name}]", re2.compile(pattern)) for name, pattern in rules]
        except re2.error:
            raise ConfigurationError("HUSHTRACE_SCRUB_PATTERNS: a pattern is not valid RE2") from None
        self._suspect = re2.compile("(?m)" + "|".join(f"(?:{pattern})" for _, pattern in rules))

    def suspicious(self, texts: list[str]) -> bool:
        """False only if `scrub` would change none of the texts."""
        return bool(self._suspect.search("\n".join(texts).encode()))

    def scrub(self, text: str) -> str:
        """Replace each match with a marker that names its rule."""
        if self._suspect.search(text):
            for marker, pattern in self._rules:
                text = pattern.sub(marker, text)
        return text
