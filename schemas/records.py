"""The record: JSON Lines for one Kafka partition or one HTTP request, plain or as one zstd frame."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import orjson
import zstandard

TARGET_BYTES = 640 * 1024
"""Close a record at this size: with one more event it still fits Kafka's default limit, uncompressed."""
MAX_BYTES = 16 * 1024 * 1024


class Refused(ValueError):
    """A record or a line is unusable. Safe to log and to store."""

    def __init__(self, reason: str, field: str = "") -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.reason, self.field = reason, field


def dumps(event: Mapping[str, Any]) -> bytes:
    return orjson.dumps(event, default=_money, option=orjson.OPT_UTC_Z | orjson.OPT_SORT_KEYS)


def _money(value: Decimal) -> str:
    return str(value)


def partition_key(event: Mapping[str, Any]) -> bytes:
    """What Kafka's partitioner hashes, so that one worker sees all of a run."""
    key: str = event.get("trace_id") or event["run_id"]
    return key.encode()


def pack(lines: Iterable[bytes]) -> bytes:
    return zstandard.compress(b"\n".join(lines), 1)


def unpacked_size(record: bytes) -> int:
    """The most memory that `unpack` can need for this record. Never raises."""
    try:
        size = zstandard.frame_content_size(record)
    except zstandard.ZstdError:
        return len(record)
    return size if 0 <= size <= MAX_BYTES else MAX_BYTES


def unpack(record: bytes) -> bytes:
    """The record's JSON Lines. Raises `Refused` for a broken or oversized one."""
    if not record.startswith(zstandard.FRAME_HEADER):
        return record
    try:
        if zstandard.frame_content_size(record) <= MAX_BYTES:
            return zstandard.ZstdDecompressor().decompress(record, MAX_BYTES, allow_extra_data=False)
    except zstandard.ZstdError:
        pass
    raise Refused(f"not one whole zstd frame of at most {MAX_BYTES:,} bytes")
