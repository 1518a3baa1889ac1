"""Get tombstones to everything that writes, and know when all of it has heard."""

import asyncio
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from hushtrace.processors.pipeline import Batch, Pipeline
from hushtrace.sinks import tombstone_topic, topics
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Journal, Tombstone, store_tombstones

STALLED_SECONDS = 30.0
_BATCH_SECONDS = 2.0
"""Longer than another server takes over a write."""


class Truncation(NamedTuple):
    """Counts of the records, anyone's, that Kafka held when the workers were last waited for."""

    found: int
    remaining: int
    bytes_expire_by: datetime | None


class Announcer:
    """Every method blocks, and may raise `StoreUnavailable` or `KafkaUnavailable`."""

    def __init__(self, store: Store, pipeline: Pipeline) -> None:
        self._store, self._pipeline, self._settings = store, pipeline, store.settings
        self.keyring = pipeline.keyring
        self._journal = Journal(self._settings)
        self._journalled: set[Tombstone] = set()
        self._published: set[Tombstone] = set()
        self._noted: list[topics.Position] = []

    def announce(self, tombstones: Collection[Tombstone]) -> None:
        """Once the store has them their runs are hidden, whatever fails afterwards."""
        self._write_journal(tombstones)
        store_tombstones(self._store, tombstones)
        self.pass_on(tombstones)

    def pass_on(self, tombstones: Collection[Tombstone]) -> None:
        """Announce those of the store's tombstones that this process has not yet."""
        if new := [tombstone for tombstone in tombstones if tombstone not in self._published]:
            self._write_journal(new)
            self._pipeline.tombstones.add(new)
            if self._settings.kafka:
                asyncio.run(tombstone_topic.publish(self._settings, new))
            self._published.update(new)

    def _write_journal(self, tombstones: Collection[Tombstone]) -> None:
        if new := [tombstone for tombstone in tombstones if tombstone not in self._journalled]:
            self._journal.append(new)
            self._journalled.update(new)

    def wait_for_workers(self) -> None:
        """Return when no batch that missed the tombstones announced so far can still be written."""
        if self._settings.kafka:
            self._noted = asyncio.run(topics.committed_past_end(self._settings, STALLED_SECONDS))
        elif self._settings.clickhouse:
            time.sleep(_BATCH_SECONDS)
        # This waits for the pipeline's lock, and finishes a write that had failed.
        self._pipeline.write(Batch())

    def truncate(self) -> Truncation | None:
        """Cut the events topic to what the workers have committed, and look again. None without Kafka."""
        if not self._settings.kafka:
            return None
        starts = asyncio.run(topics.truncate(self._settings))
        limits = asyncio.run(topics.limits(self._settings))
        # A segment's file goes when all of it is cut off, and at the latest when it has closed and expired.
        life = timedelta(milliseconds=sum(limits.values()))
        return Truncation(
            sum(noted.end - noted.start for noted in self._noted),
            sum(max(0, noted.end - starts[noted.partition]) for noted in self._noted),
            datetime.now(UTC) + life if limits["retention.ms"] >= 0 else None,
        )
