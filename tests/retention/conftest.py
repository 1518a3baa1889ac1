from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

from hushtrace.jobs.announcing import Announcer
from hushtrace.jobs.retention.job import Retention
from hushtrace.privacy.redaction import Redactor
from hushtrace.queries import Queries, Scope
from hushtrace.sinks.archive import Archive
from tests.pipeline.harness import Harness
from tests.server.calls import unique

NOW = datetime.now(UTC)


def day(number):
    return NOW + timedelta(days=number)


def run(run_id, tenant, time=NOW, **fields):
    """Five events, of which one costs a dollar."""
    shared = {"run_id": run_id, "tenant_hash": tenant, "time": time.isoformat()} | fields
    usage = {"input_tokens": 10, "output_tokens": 2, "estimated_cost_usd": "1"}
    text = {"input_excerpt": "private words", "attributes": {"topic": "private words", "n": 3}}
    own = [
        {"event": "run_started"},
        {"event": "model_call_started", "span_id": "m", "model": "own"},
        {"event": "model_call_completed", "span_id": "m", "model": "own", "usage": usage} | text,
        {"event": "tool_call_completed", "span_id": "t", "tool": "look", "status": "ok"},
        {"event": "run_finished", "status": "ok"},
    ]
    return [shared | event | {"event_id": f"e{n}"} for n, event in enumerate(own)]


class World(Harness):
    """One store for all tests, emptied before each."""

    def begin(self):
        for table in ("archive_rows", "control", "audit_log", "pending_tombstones", "tombstone_rows"):
            self.store.command(f"TRUNCATE TABLE {table}")
        for path in self.folder.rglob("*.parquet"):
            path.unlink()
        self.reset()
        self.tenant = self.pipeline.keyring.tenant(unique("tenant")).tenant_hash
        self.archive = Archive(self.store)
        self.queries = Queries(self.store, self.pipeline.keyring, Redactor(self.settings))

    @property
    def folder(self):
        return Path(self.settings.archive)

    def send(self, *events):
        assert not super().send(*events)

    def retain(self, number, dry_run=False):
        # There is no other server whose writes to wait for.
        with patch("hushtrace.jobs.announcing._BATCH_SECONDS", 0):
            return Retention(self.store, Announcer(self.store, self.pipeline)).run(day(number), dry_run)

    def hot(self, table="event_rows"):
        return sorted(row["run_id"] for row in self.query(f"SELECT run_id FROM {table} FINAL"))

    def decoded(self):
        return [row for path in self.folder.rglob("*.parquet") for row in pq.read_table(path).to_pylist()]

    def archived(self):
        return sorted(row["run_id"] for row in self.decoded())

    def spent(self):
        return self.one("SELECT coalesce(sum(cost_usd), 0) AS usd FROM cost_ledger")["usd"]

    def show(self, run_id):
        return self.queries.run(Scope(self.tenant), run_id)


@pytest.fixture(scope="package")
def _world(tmp_path_factory, clickhouse_url):
    data = tmp_path_factory.mktemp("retention")
    places = {"data": data, "archive": str(data / "archive"), "clickhouse": clickhouse_url}
    return World(database="retention_tests", capture="summary", **places)


@pytest.fixture
def world(_world):
    _world.begin()
    return _world
