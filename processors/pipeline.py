"""The one path from admitted events to stored rows, for the Faust worker and the embedded server."""

import gc
import threading
from collections.abc import Iterable

from hushtrace.pricing.prices import Prices
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors import dropping, reprice
from hushtrace.processors.batch import Batch
from hushtrace.processors.bills import mark_priced_tools
from hushtrace.processors.feedback import split_feedback, store_feedback
from hushtrace.processors.fold import fold, run_keys
from hushtrace.processors.intake import Intake
from hushtrace.processors.ledger import Selection
from hushtrace.processors.memory import RunMemory, portions
from hushtrace.processors.open_runs import pin_open_runs
from hushtrace.processors.runs import RunKey
from hushtrace.processors.tombstones import Tombstones
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.columns import row_table
from hushtrace.sinks.store import Store

__all__ = ["Batch", "Pipeline", "tune_collector"]


def tune_collector() -> None:
    """For a process that runs a pipeline: its state has no cycles, so searching it for them is waste."""
    gc.freeze()
    gc.set_threshold(3_000_000, 5, 5)


class Pipeline:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.keyring = keyring = Keyring.load(settings)
        if len(keyring.key_ids) > 1:
            pin_open_runs(store, keyring)
        self.store = store
        self._redactor = Redactor(settings)
        self.intake = Intake(keyring, self._redactor)
        self.prices = Prices(settings)
        self._shared_store = bool(settings.clickhouse)
        self._memory = RunMemory(store, keyring.identity, self.prices)
        self._identity = keyring.identity
        self.tombstones = Tombstones(store)
        # With Kafka, the worker brings tombstones from their topic.
        self._reads_tombstones = self._shared_store and not settings.kafka
        self._unsure: set[RunKey] = set()
        self._lock = threading.Lock()
        self._forget = False

    def write(self, batch: Batch) -> int:
        """Return, only when every table has the batch, how many of its events were new.

        After `StoreUnavailable`, writing it again is safe.
        """
        with self._lock:
            self._heed_tombstones()
            # No event is stored while an earlier write is unfinished, since `recover` finds only the last.
            if self._unsure:
                self._write_events(Batch())
            batch, feedback = split_feedback(batch)
            new = sum(map(self._write_events, portions(batch)))
            if feedback:
                store_feedback(feedback, self.store, self.tombstones, self._redactor, self.keyring)
            self.store.insert("dead_letters", row_table(batch.refusals))
        return new

    def reprice(
        self, tenant_hash: str | None, selection: Selection, dry_run: bool = False
    ) -> reprice.Repricing:
        """Price stored calls again, letting batches in between. If it is cut short, run it again."""
        totals = reprice.Repricing()
        for portion in reprice.portions(self.store, tenant_hash, selection):
            with self._lock:
                if self._unsure:
                    self._write_events(Batch())
                runs = self._memory.rebuilt(portion, selection)
                self.tombstones.refresh()
                for key in self.tombstones.gone(Batch().table, runs):
                    del runs[key]
                whole = {key: run for key, run in runs.items() if len(run.events) >= portion[key]}
                totals.skipped_runs += len(runs) - len(whole)
                charges = reprice.changes(whole.values(), selection, totals)
                if whole and not dry_run:
                    reprice.apply(self.store, self._memory, charges, whole)
        return totals

    def forget(self) -> None:
        """Drop all per-run state before the next write. Never waits."""
        self._forget = True

    def recover(self) -> None:
        """Finish the write that a crash may have cut short, where no log will deliver it again."""
        last = "SELECT max(written_at) FROM event_rows"
        rows = self.store.query(
            f"SELECT DISTINCT tenant_hash, run_id FROM event_rows WHERE written_at = ({last})"
        )
        self.finish((row["tenant_hash"], row["run_id"]) for row in rows)

    def finish(self, runs: Iterable[RunKey]) -> None:
        """Write again the rows that derive from these runs' stored events."""
        self._unsure.update(runs)
        self.write(Batch())

    def _heed_tombstones(self) -> None:
        if self._reads_tombstones:
            self.tombstones.refresh()
        for tombstone in self.tombstones.newly_erased():
            self._forget |= tombstone.kind == "tenant"
            self._memory.drop((tombstone.tenant_hash, tombstone.target))
        if self._forget:
            self._forget = False
            self._memory.clear()

    def _write_events(self, batch: Batch) -> int:
        runs = self._memory.take(self._unsure.union(run_keys(batch.table)), self._unsure)
        self._unsure.update(runs)
        continued = {key for key, run in runs.items() if run.events}
        new = batch.table
        if batch:
            new = fold(mark_priced_tools(new, self.prices), runs, self.prices, self._memory.tools)
        if gone := self.tombstones.gone(new, runs):
            dropping.bury(self.store, self.tombstones, gone, continued)
            dropping.charge(self.store, self.tombstones, [runs.pop(key) for key in gone], self._identity)
            new = dropping.without(new, gone)
        self.store.insert("event_rows", self.tombstones.without_expired_excerpts(new))
        settled = [run.settle() for run in runs.values() if run.events]
        # Summaries go before the other derived rows, so that a run without one is known to have none.
        self.store.insert("run_rows", row_table([summary for summary, _, _ in settled]))
        self.store.insert("ledger_rows", row_table([row for _, charges, _ in settled for row in charges]))
        self.store.insert("finding_rows", row_table([row for _, _, findings in settled for row in findings]))
        if self._shared_store and continued and self._memory.repriced_since_taken():
            # The summaries just written may hold the old prices. These runs are still unsure.
            return len(new) + self._write_events(Batch())
        self._unsure.clear()
        self._memory.give_back(runs.values())
        self.intake.full_runs.update(key for key, run in runs.items() if run.full)
        return len(new)
