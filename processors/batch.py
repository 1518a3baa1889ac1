"""What passes from admission to storage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

import pyarrow as pa

from hushtrace.sinks.columns import event_dicts


class Refusal(NamedTuple):
    """A dead letter: where a line came from and why it is no event, but nothing that it held."""

    time: datetime
    source: str
    line: int
    field: str
    reason: str


@dataclass(frozen=True, repr=False)
class Batch:
    """Valid, redacted events as columns. A field that none of them has may have no column."""

    table: pa.Table = field(default_factory=lambda: pa.table({}))
    refusals: list[Refusal] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def events(self) -> list[dict[str, Any]]:
        """The events in the contract's form, for passing on."""
        return event_dicts(self.table)

    @classmethod
    def merge(cls, batches: Sequence[Self]) -> Self:
        table = pa.concat_tables([batch.table for batch in batches], promote_options="default")
        return cls(table, [refusal for batch in batches for refusal in batch.refusals])
