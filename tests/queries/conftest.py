import itertools
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors.pipeline import Pipeline
from hushtrace.queries import Queries, Scope
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.store import Store

KEY = "k" * 32
START = datetime(2026, 6, 1, 23, 59, tzinfo=UTC)
_names = itertools.count()


class Tenant:
    """A fresh tenant whose events go through the real pipeline."""

    def __init__(self, store):
        self.keyring = Keyring(KEY)
        self.key = self.keyring.tenant(f"tenant{next(_names)}")
        self.scope = Scope(self.key.tenant_hash)
        self.store = store
        self.queries = Queries(store, self.keyring, Redactor(store.settings))
        self._pipeline = Pipeline(store, store.settings)

    def send(self, *events):
        """Each event is its kind, its seconds after START, and its other fields."""
        lines = (
            json.dumps(
                {"event": kind, "run_id": "r", "time": (START + timedelta(seconds=at)).isoformat()} | fields
            )
            for kind, at, fields in events
        )
        batch = self._pipeline.intake.lines("\n".join(lines).encode(), "test", self.key.tenant_hash)
        assert not batch.refusals
        self._pipeline.write(batch)

    def view(self, name, *columns):
        sql = f"SELECT {', '.join(columns)} FROM {self.scope.rows(name)} ORDER BY started_at"
        return [tuple(row.values()) for row in self.store.query(sql, self.scope.parameters)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(Settings(data=tmp_path_factory.mktemp("store"), key=KEY))) as store:
        yield store


@pytest.fixture
def tenant(store):
    return Tenant(store)


@pytest.fixture
def neighbour(store):
    return Tenant(store)
