"""Replace credentials and personal data in text with markers. RE2 keeps the time linear."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

import re2

from hushtrace.privacy.checks import Found, measures_tokens
from hushtrace.privacy.patterns import RULES, SECRET_KEY, Rule
from hushtrace.privacy.readings import DISGUISE, readings
from hushtrace.schemas.settings import ConfigurationError

CUSTOM = "custom"
MARKER = rf"\[(?:{'|'.join(sorted({rule.name for rule in RULES}))}|{CUSTOM})\]"
_SURROUNDINGS = 40
_ROUNDS = 4
_marker = re.compile(MARKER.encode())
_secret_key = re.compile(SECRET_KEY)
_whole_text_anchor = re.compile(r"\\[Az]|\(\?\w*-")

_Span = tuple[int, int, str]


def _options(*, as_bytes: bool = False, capture: bool = True) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture = False, not capture
    # RE2 builds its automaton as it reads. With the default room, random ids keep evicting its states.
    options.max_mem = 16 << 20
    if as_bytes:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


def _compile(pattern: str, **options: bool) -> Any:
    return re2.compile(pattern.encode(), _options(**options))


@cache
def _any_rule() -> Any:
    patterns = (DISGUISE, MARKER, *(rule.pattern for rule in RULES))
    return _compile("|".join(f"(?:{pattern})" for pattern in patterns), as_bytes=True, capture=False)


@cache
def _rule_set() -> Any:
    rules = re2.Set.SearchSet(_options(as_bytes=True, capture=False))
    for pattern in (*(rule.pattern for rule in RULES), "^"):
        rules.Add(pattern.encode())
    rules.Compile()
    return rules


def _candidates(text: bytes) -> Iterable[Rule]:
    """The rules whose patterns occur in the text, in their order, from one pass over it."""
    found = _rule_set().Match(text)
    # The last pattern always matches, so no match means that RE2 ran out of memory.
    return [rule for number, rule in enumerate(RULES) if number in found] if found else RULES


@cache
def _rule(pattern: str) -> Any:
    """Compiled on first need, as most agents never meet a text that a rule matches."""
    return _compile(pattern, as_bytes=True)


def names_a_secret(key: str) -> bool:
    """True of `db.password` and `X-Api-Key`, and not of `max_tokens`."""
    *_, (plain, _) = readings(key[-200:].encode(errors="replace"))
    name = plain.decode(errors="replace").rstrip(" _:]\"'")
    match = _secret_key.search(name)
    return bool(match and not (match[0].lower() == "token" and measures_tokens(name[: match.start()])))


class Scrubber:
    """The built-in rules and a user's patterns. Texts must be free of lone surrogates."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._any_rule = _any_rule()
        self._custom: list[Any] = []
        self._custom_in_columns: list[Any] = []
        self._searches_columns = True
        for number, pattern in enumerate(patterns, 1):
            try:
                if pattern:
                    self._custom.append(_compile(pattern))
                    self._custom_in_columns.append(_compile(f"(?m){pattern}"))
            except re2.error:
                raise ConfigurationError(
                    f"HUSHTRACE_SCRUB_PATTERNS: pattern {number} is not valid RE2"
                ) from None
            self._searches_columns &= not _whole_text_anchor.search(pattern)

    def suspicious(self, texts: list[str]) -> bool:
        """False only if `scrub` would change none of the texts."""
        column = "\n".join(texts).encode()
        if not self._searches_columns or self._any_rule.search(column):
            return True
        return any(pattern.search(column) for pattern in self._custom_in_columns)

    def scrub(self, text: str, spared: Collection[str] = ()) -> str:
        """Replace each match with a marker that names its rule. Scrubbing the result changes nothing."""
        if not self.suspicious([text]):
            return text
        data = text.encode()
        # A marker is shorter than most matches, and can bring a number within reach of a word like "card".
        for _ in range(_ROUNDS):
            before, data = data, _replace(data, self._spans(data, spared))
            if data == before:
                return data.decode(errors="replace")
        return "[secret]"

    def _spans(self, data: bytes, spared: Collection[str]) -> Iterator[_Span]:
        yield from ((m.start(), m.end(), m[0][1:-1].decode()) for m in _marker.finditer(data))
        # Markers are blanked, so that no rule takes `[phone]` for a word of the text.
        blanked = _marker.sub(lambda match: b"\x1f" * len(match[0]), data)
        for reading, offsets in readings(blanked):
            for start, end, name in self._matches(reading, spared):
                yield offsets[start], offsets[end], name

    def _matches(self, text: bytes, spared: Collection[str]) -> Iterator[_Span]:
        for rule in _candidates(text):
            if rule.name not in spared:
                yield from _find(rule, text)
        if CUSTOM not in spared:
            for pattern in self._custom:
                yield from ((m.start(), m.end(), CUSTOM) for m in pattern.finditer(text) if m[0])


def _find(rule: Rule, text: bytes) -> Iterator[_Span]:
    search, position = _rule(rule.pattern).search, 0
    while match := search(text, position):
        start, end = match.span(1)
        parts = text[max(start - _SURROUNDINGS, 0) : start], text[start:end], text[end : end + _SURROUNDINGS]
        position = end
        if rule.check is None or rule.check(Found(*(part.decode("latin-1") for part in parts))):
            yield start, end, rule.name
        elif rule.overlaps:
            position = start + 1


def _replace(data: bytes, spans: Iterable[_Span]) -> bytes:
    """Spans that overlap become one marker, named by the first."""
    pieces, done = [], 0
    for start, end, name in sorted(spans, key=lambda span: span[0]):
        if start >= done:
            pieces += [data[done:start], f"[{name}]".encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]])
