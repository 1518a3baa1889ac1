"""The ways to read a text: as it stands, and with each layer of escapes and full-width forms undone."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence

DISGUISE = (
    r"%[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\x[0-9A-Fa-f]{2}|\\[\\/nrt\x22\x27]|\b\+"
    r"|&(?:#[0-9]{2,5}|#x[0-9A-Fa-f]{2,4}|quot|amp);"
    # In UTF-8: full-width forms, then odd spaces, dashes and characters of no width.
    r"|\xef[\xbc\xbd][\x80-\xbf]|\xe3\x80\x80|\xc2[\xa0\xad]|\xe2\x80[\x80-\x95\xaf]|\xe2\x81\xa0|\xef\xbb\xbf"
)
"""Whatever makes a second reading. Valid in `re` and RE2 alike."""
_LAYERS = 4
# When every branch starts with a literal, `re` skips to those bytes.
_disguise = re.compile(DISGUISE.replace(r"\b\+", r"\+(?<=\w\+)").encode())
_LETTERS = {b"\\n": b"\n", b"\\r": b"\r", b"\\t": b"\t"}


def readings(text: bytes) -> Iterator[tuple[bytes, Sequence[int]]]:
    """Each reading, with the offset in `text` of each of its bytes and of its end."""
    yield text, range(len(text) + 1)
    yield from _layers(text, plus=b"+")
    # Only in a query string does a plus stand for a space, and a text does not say whether it is one.
    if b"+" in text or b"%" in text:
        yield from _layers(text, plus=b" ")


def _layers(text: bytes, plus: bytes) -> Iterator[tuple[bytes, Sequence[int]]]:
    offsets: Sequence[int] = range(len(text) + 1)
    for _ in range(_LAYERS):
        plain, origins, done = bytearray(), list[int](), 0
        for match in _disguise.finditer(text):
            start, meant = match.start(), plus if match[0] == b"+" else _meaning(match[0])
            plain += text[done:start] + meant
            origins += offsets[done:start]
            origins += [offsets[start]] * len(meant)
            done = match.end()
        plain += text[done:]
        if plain == text:
            return
        text, offsets = bytes(plain), [*origins, *offsets[done:]]
        yield text, offsets


def _meaning(disguise: bytes) -> bytes:
    if disguise in _LETTERS:
        return _LETTERS[disguise]
    text = disguise.decode()
    if text.startswith(("%", "\\x")):
        return bytes.fromhex(text[-2:])
    if text.startswith("\\"):
        return (chr(int(text[2:], 16)) if text[1] == "u" else text[1]).encode(errors="replace")
    if text.startswith("&"):
        return html.unescape(text).encode()
    return {"Cf": "", "Pd": "-"}.get(unicodedata.category(text), unicodedata.normalize("NFKC", text)).encode()
