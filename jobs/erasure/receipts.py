"""An erasure's receipt, which is also its job's state. It names no subject and no run."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store

State = Literal["dry_run", "pending", "failed", "held", "incomplete", "complete"]
KEPT = (
    "Tombstones name the erased pseudonyms and run ids, so that late events, replays and restores stay out.",
    "Ledger amounts stay, by tenant, model and day, with no link to a subject or run.",
    "Audit entries stay, without the subject or run that they were about.",
)
OUT_OF_REACH = (
    "Copies that were downloaded, exported to another system or sent to a webhook.",
    "Backups. A restore applies this erasure before it serves anything.",
    "Agents' buffers and outbox tables. What they send later is dropped.",
    "Runs that never named their user, and pseudonyms that another producer made from the same id.",
    "Old versions in a versioned S3 bucket, disk snapshots, and ClickHouse's query log if it is on.",
)


class StoreReceipt(BaseModel):
    store: str
    found: int = Field(default=0, description="Rows, files or records, over every pass of this job")
    removed: int = 0
    remaining: int = Field(default=0, description="From a fresh check, with what holds keep")
    held: int = 0
    old_parts: int = Field(
        default=0, description="Replaced or detached ClickHouse parts that are still on disk"
    )
    bytes_expire_by: datetime | None = Field(
        default=None, description="Kafka: unreadable now, and off its disks by then"
    )
    state: Literal["stored", "hidden", "held", "removed"] = "hidden"


class HoldNote(BaseModel):
    id: str
    scope: str
    reason: str


class Receipt(BaseModel):
    id: str
    tenant_hash: str
    tenant: str = ""
    scope: str = Field(description="subject, run or tenant")
    requested_at: datetime = Field(description="The cut-off")
    requested_by: str = ""
    block: bool = False
    by_raw_id: bool = False
    asked: int = Field(default=0, description="How many ids the request named")
    unmatched: int = Field(default=0, description="Of those, how many had no stored run at the time")
    runs: int = 0
    state: State = "pending"
    reason: str = Field(default="", description="Why it is not complete")
    checked_at: datetime | None = Field(default=None, description="The checks cover what had arrived by then")
    finished_at: datetime | None = None
    stores: list[StoreReceipt] = []
    holds: list[HoldNote] = []
    missing_keys: list[str] = []
    kept: tuple[str, ...] = KEPT
    out_of_reach: tuple[str, ...] = OUT_OF_REACH

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return self.state == "complete"

    def line(self, store: str) -> StoreReceipt:
        if all(line.store != store for line in self.stores):
            self.stores.append(StoreReceipt(store=store))
        return next(line for line in self.stores if line.store == store)


class Receipts:
    def __init__(self, store: Store) -> None:
        self._store = store

    def save(self, receipts: Iterable[Receipt]) -> None:
        left_out = {"kept", "out_of_reach", "complete"}
        Control(self._store).put(
            "erasure", {r.id: r.model_dump(mode="json", exclude=left_out) for r in receipts}
        )

    def find(self, tenant_hash: str | None = None, id: str = "", limit: int = 2**32) -> list[Receipt]:
        """Newest first. One whose job has been given another run since its check reads as pending."""
        sql = """SELECT value, hidden_at FROM (
            SELECT key AS job, value FROM control FINAL WHERE kind = 'erasure' AND {id:String} IN ('', key)
                AND {tenant:String} IN ('', JSONExtractString(value, 'tenant_hash'))
        ) AS r LEFT JOIN (
            SELECT job, max(written_at) AS hidden_at FROM pending_tombstones WHERE run_id != '' GROUP BY job
        ) AS p USING job
        ORDER BY parseDateTime64BestEffort(JSONExtractString(value, 'requested_at'), 6) DESC
        LIMIT {limit:UInt64}"""
        rows = self._store.query(sql, {"id": id, "tenant": tenant_hash or "", "limit": limit})
        return [_current(Receipt.model_validate_json(row["value"]), row["hidden_at"]) for row in rows]

    def unfinished(self) -> set[str]:
        """The jobs that have work: never done, failed, or reopened since their check."""
        sql = """SELECT job FROM (
            SELECT key AS job, JSONExtractString(value, 'state') AS state,
                parseDateTime64BestEffortOrZero(JSONExtractString(value, 'checked_at'), 6) AS checked_at
            FROM control FINAL WHERE kind = 'erasure'
        ) AS r FULL JOIN (SELECT job, max(written_at) AS opened_at FROM pending_tombstones GROUP BY job) AS p
        USING job WHERE state IN ('', 'pending', 'failed') OR opened_at > checked_at"""
        return {row["job"] for row in self._store.query(sql)}


def _current(receipt: Receipt, hidden_at: datetime) -> Receipt:
    if receipt.checked_at and hidden_at > receipt.checked_at and receipt.state not in ("pending", "failed"):
        receipt.state, receipt.reason = "pending", "A late event revealed another run, which is hidden"
    return receipt
