"""What passes from admission to storage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple, Self

import pyarrow as pa


class Refusal(NamedTuple):
    """A dead letter: where a line came from and why it is no event, but nothing that it held."""

    time: datetime
    source: str
    line: int
    field: str
    reason: str


@dataclass(frozen=True, repr=False)
class Batch:
    """Valid, redacted events, as dictionaries and in the same order as columns."""

    events: list[dict[str, Any]] = field(default_factory=list)
    table: pa.Table = field(default_factory=lambda: pa.table({}))
    refusals: list[Refusal] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.events)

    @classmethod
    def merge(cls, batches: Sequence[Self]) -> Self:
        return cls(
            list(chain.from_iterable(batch.events for batch in batches)),
            pa.concat_tables([batch.table for batch in batches], promote_options="default"),
            list(chain.from_iterable(batch.refusals for batch in batches)),
        )
