"""Find media in a value, so that only its type, size and digest are kept."""

import re
from binascii import a2b_base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2s
from typing import Any, NamedTuple

SHORTEST = 40
"""A canonical value of this many bytes or fewer is too short for a file, and is not searched."""

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3",
    "audio/ogg": rb"OggS",
    "video/mp4": rb"....ftyp",
    "application/pdf": rb"%PDF",
    "application/zip": rb"PK\x03\x04",
    "application/octet-stream": rb"",
}
_signature = re.compile(b"|".join(b"(%b)" % start for start in _SIGNATURES.values()), re.DOTALL)

_DIGIT, _BREAK = r"[A-Za-z0-9+/_-]", r"(?:\r?\n|(?:\\r)?\\n)"
_LINES = rf"(?:{_DIGIT}{{60,}}+{_BREAK}?+)*+{_DIGIT}*+"
_URL = (
    rf"data:(?P<type>[\w.+-]{{1,40}}/[\w.+-]{{1,80}})(?:;[\w=.-]{{1,40}}){{0,4}};base64,(?P<data>{_LINES})=*"
)
# Long, and in mixed case, which a hexadecimal id or a row of dashes is not.
_BARE = (
    rf"(?={_DIGIT}{{256}}|(?:{_DIGIT}{{60,76}}+{_BREAK}){{4}})"
    rf"(?={_DIGIT}{{0,255}}?[A-Z])(?={_DIGIT}{{0,255}}?[a-z0-9])(?!(?i:[0-9a-f]){{60}})"
)
_BINARY = r'\{"blake2s":"(?P<hash>[0-9a-f]{64})","bytes":(?P<size>\d{1,20}),"type":"(?P<kind>[\w/-]{1,40})"\}'

# Each begins with a literal, so a search of plain text runs at the speed of `find`.
_binary, _url, _string = (re.compile(p.encode()) for p in (_BINARY, _URL, rf'"{_BARE}(?P<data>{_LINES})'))
_anywhere = re.compile(rf"{_BINARY}|{_URL}|(?<!{_DIGIT}){_BARE}{_LINES}=*")
_STANDARD = bytes.maketrans(b"-_", b"+/")
_SHAPE, _RUN = bytes(bool(re.match(_DIGIT, chr(byte))) for byte in range(256)), b"\1" * 60
_WINDOW = 16_384


class Media(NamedTuple):
    type: str
    size: int
    hash: str
    """Not keyed: it must not leave the process."""


def describe(data: bytes) -> dict[str, Any]:
    """What stands for bytes in a canonical value."""
    media = _media(data)
    return {"blake2s": media.hash, "bytes": media.size, "type": media.type}


def _media(data: bytes, declared: str = "") -> Media:
    found = _signature.match(data)
    sniffed = list(_SIGNATURES)[((found and found.lastindex) or 0) - 1]
    return Media(declared or sniffed, len(data), blake2s(data).hexdigest())


def may_hold_media(canonical: bytes) -> bool:
    """A quick test that spares most values the search."""
    return canonical.translate(_SHAPE).find(_RUN) >= 0 or canonical.find(b";base64,") >= 0


def find_media(canonical: bytes) -> Iterator[Media]:
    """The bytes, `data:` URLs and long base64 strings in a canonical value. Equal content has one hash."""
    for match in _binary.finditer(canonical):
        yield Media(match["kind"].decode(), int(match["size"]), match["hash"].decode())
    for pattern in _url, _string:
        for match in pattern.finditer(canonical):
            with suppress(ValueError):
                yield _media(_decoded(match["data"]), match["type"].decode() if pattern is _url else "")


def _decoded(digits: bytes) -> bytes:
    # Looking for one byte is many times faster than a replacement that finds nothing.
    if b"\\" in digits:
        digits = digits.replace(b"\\n", b"").replace(b"\\r", b"")
    if b"-" in digits or b"_" in digits:
        digits = digits.translate(_STANDARD)
    return a2b_base64(digits + b"==")  # It skips line breaks.


def described(value: dict[str, Any]) -> Media | None:
    """The reverse of `describe`."""
    if value.keys() != {"blake2s", "bytes", "type"}:
        return None
    return Media(value["type"], int(value["bytes"]), value["blake2s"])


def whole_media(text: str) -> Media | None:
    """What the text holds, if it is one `data:` URL or base64 string."""
    found = _anywhere.fullmatch(text)
    return _matched(found) if found else None


def replace_media(text: str, stand_in: Callable[[Media], str]) -> str:
    if len(text) <= SHORTEST or not may_hold_media(text.encode()):
        return text
    return _anywhere.sub(lambda found: stand_in(_matched(found)), text)


def _matched(found: re.Match[str]) -> Media:
    if found["hash"]:
        return Media(found["kind"], int(found["size"]), found["hash"])
    data = (found["data"] if found["type"] else found[0]).encode()
    with suppress(ValueError):
        data = _decoded(data)
    return _media(data, found["type"] or "")


def without_media(text: str) -> str:
    """The text, with `[media]` for each piece of media as far as an excerpt can reach."""
    if not may_hold_media(text[:_WINDOW].encode(errors="replace")):
        return text
    kept, position = "", 0
    while len(kept) < _WINDOW and (found := _anywhere.search(text, position, position + _WINDOW)):
        kept += text[position : found.start()] + "[media]"
        position = (_anywhere.match(text, found.start()) or found).end()
    return kept + text[position:]
