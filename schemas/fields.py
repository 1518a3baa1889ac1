"""The kinds of value that an event may hold: each has a bound and a privacy class."""

from decimal import Context, Decimal
from enum import StrEnum
from typing import Annotated, Any

from hushtrace.schemas.checking import After, Bounds

MAX_EVENT_BYTES = 256 * 1024
MAX_ID = 128
MAX_NAME = 128
MAX_CODE = 64
MAX_EXCERPT = 2000
MAX_ENTRIES = 32
MAX_ATTRIBUTE = 256
MAX_COUNT = 2**32 - 1


class Privacy(StrEnum):
    """What a field can give away. Redaction follows from this alone."""

    SAFE = "safe"
    """A number, a time, a fixed choice or a fixed format: kept."""
    ID = "id"
    """Kept, unless it holds personal data, a credential or prose: then a keyed digest."""
    NAME = "name"
    """A label chosen by a developer: scrubbed."""
    CODE = "code"
    """One machine-readable word: anything else becomes a keyed digest."""
    PSEUDONYM = "pseudonym"
    """Kept as given, unless it holds personal data: then a keyed pseudonym."""
    DIGEST = "digest"
    """Keyed, if it is not already."""
    REFERENCES = "references"
    """Ids with their versions: each is treated as an id."""
    ATTRIBUTES = "attributes"
    """Keys are scrubbed; text values become keyed digests unless their key is allow-listed."""
    CONTENT = "content"
    """Free text: dropped at the `metadata` level, scrubbed at `summary`."""
    REASONING = "reasoning"
    """Content that also needs its own opt-in."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "x-privacy": self.value}


Id = Annotated[str, Bounds(max_length=MAX_ID), Privacy.ID]
RunId = Annotated[str, Bounds(min_length=1, max_length=MAX_ID), Privacy.ID]
Name = Annotated[str, Bounds(max_length=MAX_NAME), Privacy.NAME]
Code = Annotated[str, Bounds(max_length=MAX_CODE), Privacy.CODE]
Pseudonym = Annotated[str, Bounds(max_length=MAX_ID), Privacy.PSEUDONYM]
Digest = Annotated[str, Bounds(max_length=160), Privacy.DIGEST]
Excerpt = Annotated[str, Bounds(max_length=MAX_EXCERPT), Privacy.CONTENT]
Reasoning = Annotated[str, Bounds(max_length=MAX_EXCERPT), Privacy.REASONING]
TraceId = Annotated[str, Bounds(pattern="^([0-9a-f]{32})?$", max_length=32), Privacy.SAFE]
Pointer = Annotated[str, Bounds(pattern="^([0-9a-f]{32})?$", max_length=32), Privacy.SAFE]

Flag = Annotated[bool, Bounds(strict=True), Privacy.SAFE]
Count = Annotated[int, Bounds(ge=0, le=MAX_COUNT), Privacy.SAFE]
Version = Annotated[int, Bounds(ge=0, le=2**63 - 1), Privacy.SAFE]
Milliseconds = Annotated[float, Bounds(ge=0, le=366 * 86_400_000, allow_inf_nan=False), Privacy.SAFE]
Temperature = Annotated[float, Bounds(ge=0, le=100, allow_inf_nan=False), Privacy.SAFE]
Rating = Annotated[float, Bounds(ge=-1e9, le=1e9, allow_inf_nan=False), Privacy.SAFE]
Money = Annotated[Decimal, Bounds(ge=0, le=10**9, allow_inf_nan=False), Privacy.SAFE]
Amount = Annotated[
    Decimal,
    Bounds(ge=0, le=10**19, allow_inf_nan=False),
    After(lambda amount: amount.quantize(Decimal("1e-18"), context=Context(prec=38))),
    Privacy.SAFE,
]

References = Annotated[
    dict[Id, Annotated[str, Bounds(max_length=MAX_ID)]], Bounds(max_length=MAX_ENTRIES), Privacy.REFERENCES
]
_Attribute = (
    Annotated[bool, Bounds(strict=True)]
    | Annotated[int, Bounds(ge=-(2**63), lt=2**63)]
    | Annotated[float, Bounds(ge=-1e300, le=1e300)]
    | Annotated[str, Bounds(max_length=MAX_ATTRIBUTE)]
)
Attributes = Annotated[dict[Name, _Attribute], Bounds(max_length=MAX_ENTRIES), Privacy.ATTRIBUTES]
Units = Annotated[
    dict[Annotated[str, Bounds(pattern="^[a-z0-9_]+$", max_length=MAX_CODE)], Count],
    Bounds(max_length=MAX_ENTRIES),
    Privacy.SAFE,
]
