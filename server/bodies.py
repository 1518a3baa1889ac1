"""Request bodies: their encodings, their limits, and the memory that all of them may hold at once."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import zstandard
from fastapi import HTTPException, Request

from hushtrace.schemas import records

MAX_BYTES = records.MAX_BYTES
OTLP_BYTES = 64 * 1024 * 1024
"""Spans arrive with their content, images included, and an exporter cannot split a refused request."""
HELD_BYTES = 2 * OTLP_BYTES
UPLOAD_SECONDS = 60
RETRY_AFTER = {"Retry-After": "1"}
_Result = TypeVar("_Result")


def too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"A request may hold at most {limit}; send it in smaller parts")


class Budget:
    """Bounds the bytes between the socket and the store. For use on the event loop only."""

    def __init__(self) -> None:
        self.held = 0
        self._threads = ThreadPoolExecutor(2, "decode")
        self._decoding = 0
        self._lull = asyncio.Event()

    async def decode(self, work: Callable[[], _Result]) -> _Result:
        """Work on a body off the event loop, a few at a time."""
        self._decoding += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            self._decoding -= 1
            if not self._decoding:
                self._lull.set()

    async def lull(self) -> None:
        """Wait until no body is being decoded, or waits to be."""
        while self._decoding:
            self._lull.clear()
            await self._lull.wait()

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Give a function that takes bytes from the budget until the block ends, or answers 429."""
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            if self.held + size > HELD_BYTES:
                raise HTTPException(429, "The server is busy; send this again shortly", RETRY_AFTER)
            self.held += size
            taken += size

        try:
            yield take
        finally:
            self.held -= taken


def _gunzip(body: bytes, limit: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)


def _inflate(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    start = stream.decompress(body, limit + 1)
    if len(start) <= limit and (stream.unused_data or not stream.eof):
        raise EOFError
    return start


def _unzstd(body: bytes, limit: int) -> bytes:
    # A stream tells an oversized frame from a broken one, though it would pass a truncated one.
    decoder = zstandard.ZstdDecompressor()
    start = decoder.stream_reader(body).read(limit + 1)
    if len(start) > limit:
        return start
    if zstandard.frame_content_size(body) > limit:
        raise EOFError
    return decoder.decompress(body, limit, allow_extra_data=False)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, _: body,
    "gzip": _gunzip,
    "deflate": _inflate,
    "zstd": _unzstd,
}


@asynccontextmanager
async def decoded(request: Request, budget: Budget, limit: int = MAX_BYTES) -> AsyncIterator[bytes]:
    """The request's decompressed body, which counts against the budget until the block ends."""
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in _DECODERS:
        raise HTTPException(415, f"Content-Encoding must be one of {', '.join(_DECODERS)}")
    with budget.share() as take:
        sent = await _receive(request, take)
        try:
            body = await budget.decode(lambda: _DECODERS[encoding](sent, limit))
        except (OSError, EOFError, zlib.error, zstandard.ZstdError):
            raise HTTPException(400, f"The body is not one whole {encoding} stream") from None
        if len(body) > limit:
            raise too_large(f"{limit:,} bytes once decompressed")
        if body.startswith(zstandard.FRAME_HEADER):
            # Admission would unpack it, past these limits.
            raise HTTPException(400, "A zstd body needs Content-Encoding: zstd, and no second encoding")
        take(max(0, len(body) - len(sent)))
        yield body


@asynccontextmanager
async def upload_deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            yield
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {UPLOAD_SECONDS} s") from None


async def _receive(request: Request, take: Callable[[int], None]) -> bytes:
    chunks = []
    async with upload_deadline():
        async for chunk in request.stream():
            take(len(chunk))
            chunks.append(chunk)
    return b"".join(chunks)
