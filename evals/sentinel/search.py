"""Find sentinels in bytes, whole or in part, however they were written down."""

import re
from base64 import b64encode
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

import re2

from hushtrace.evals.sentinel.texts import Sentinel

PIECE = 8
"""This many characters of a mark, in a row, are a hit."""
# Whole groups of three bytes, so that a piece's base64 does not depend on its neighbours.
_ENCODED_PIECE = 9
_JSON_ESCAPE = re.compile(rb"\\+u00([0-7][0-9a-fA-F])")


class Search:
    def __init__(self, planted: list[Sentinel]) -> None:
        forms = {sentinel: "|".join(map(re.escape, _forms(sentinel.mark))) for sentinel in planted}
        self._patterns = {sentinel: re2.compile(form.encode()) for sentinel, form in forms.items()}

    def find(self, data: bytes) -> list[Sentinel]:
        unescaped = _JSON_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), data)
        # Undoing an escape can swallow the start of a piece, so the original is searched too.
        readings = {data.lower(), unquote_to_bytes(unescaped).lower()}
        return [
            sentinel for sentinel, pattern in self._patterns.items() if any(map(pattern.search, readings))
        ]


def _forms(mark: str) -> Iterator[str]:
    for start in range(len(mark) - PIECE + 1):
        piece = mark[start : start + PIECE]
        yield from (piece.lower(), piece.encode().hex())
    for start in range(len(mark) - _ENCODED_PIECE + 1):
        yield b64encode(mark[start : start + _ENCODED_PIECE].encode()).decode().lower()
