"""One subject is erased under live traffic, through a crash, a replay and a restore, by real processes."""

import asyncio
import sys
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

from hushtrace.sinks import topics
from hushtrace.sinks.store import Store
from tests.chaos.feed import Feed, wait_for
from tests.erasure.scene import TENANT, TENANT_KEY, User
from tests.erasure.traces import files, holding, parts_holding
from tests.pipeline.harness import VIEWS, lines
from tests.services.cli import ChildCli, Cli
from tests.services.process import Process
from tests.services.server import Server

COMMAND = Path(sys.executable).with_name("hushtrace")
# The live traffic's runs have ids of another form.
TOTAL = "SELECT sum(cost_usd) AS usd, count() AS calls FROM cost_ledger WHERE NOT startsWith(run_id, 'run_')"


class Installation:
    def __init__(self, folder, **settings):
        self.server = server = Server(folder, capture="fixture", **settings)
        self.settings, self.cli = server.settings, Cli(server.env)
        variables = server.command[: server.command.index(str(COMMAND))]
        self.workers = [
            Process([*variables, COMMAND, "worker", "--port", 0], folder / f"worker{n}.log", "Reading topic")
            for n in range(2 if self.settings.kafka else 0)
        ]
        self._sound = server.command
        self._doomed = [*variables, sys.executable, "-P", str(Path(__file__).with_name("dying.py"))]
        self._doomed += server.command[-3:]

    def start(self, doomed=False):
        self.server.command = self._doomed if doomed else self._sound
        self.server.start()

    def post(self, path, **body):
        return self.server.http.post(path, **body).raise_for_status()

    def send_live(self, events, _):
        for event in events:
            event |= {"tenant_hash": TENANT_KEY.tenant_hash, "subject_hash": TENANT_KEY.subject("cy")}
        with suppress(httpx.TransportError):
            return self.server.http.post("/v1/events", content=lines(events)).is_success

    def settle(self):
        if self.workers:
            asyncio.run(topics.committed_past_end(self.settings, 60))

    @contextmanager
    def inside(self):
        """The store's own query. The embedded one opens only when its server is gone."""
        if not self.settings.clickhouse:
            self.server.kill()
        with closing(Store(self.settings)) as store:
            yield store.query

    def stop(self):
        for worker in self.workers:
            worker.stop()
        self.server.kill()


@pytest.fixture(params=["embedded", "cluster"])
def cluster_settings(request):
    if request.param == "embedded":
        return {}
    name = f"test_{uuid.uuid4().hex}"
    services = {
        "kafka": request.getfixturevalue("kafka"),
        "clickhouse": request.getfixturevalue("clickhouse_url"),
    }
    return services | {"topic": name, "group": name, "database": name, "vault_key": "v" * 32}


@pytest.fixture
def hushtrace(tmp_path, cluster_settings):
    folders = {name: str(tmp_path / "data" / name) for name in ("archive", "vault")}
    installation = Installation(tmp_path, **cluster_settings, **folders)
    with ExitStack() as stack:
        stack.callback(installation.stop)
        installation.start(doomed=True)
        for worker in installation.workers:
            worker.launch()
        if installation.workers:
            wait_for("two workers", lambda: len(asyncio.run(topics.members(installation.settings))) == 2)
        yield installation


def rows_of(user, query):
    where = f"run_id IN {[user.trace, *user.runs]}"
    return {
        v: sorted(query(f"SELECT {columns} FROM {v} WHERE {where}"), key=repr) for v, columns in VIEWS.items()
    }


def fill(hushtrace, users, otlp):
    for user in users:
        assert not hushtrace.post("/v1/events", content=lines(user.events)).json()["rejected"]
        hushtrace.post("/v1/traces", json=user.child, headers=otlp)
        user.record_fixtures(hushtrace.settings)
    hushtrace.post("/v1/traces", json=users[1].root, headers=otlp)
    hushtrace.settle()
    for finding in hushtrace.server.get("findings"):
        hushtrace.post(f"/api/v1/findings/{finding['id']}/review", json={"verdict": "right"})
        hushtrace.post(f"/api/v1/causes/{finding['run_id']}", json={"cause": "tool"})
    assert hushtrace.post("/api/v1/retention/run").json()["archived_runs"] == len(users)
    for user in users:
        named = {"tenant": TENANT, "subject": user.name}
        hushtrace.post("/api/v1/exports/subject", json=named)
        hushtrace.post("/api/v1/quotas", json=named | {"period": "day", "measure": "tokens", "limit": 10**9})


def test_an_erased_subject_stays_gone_through_a_crash_a_replay_and_a_restore(hushtrace, tmp_path):
    ada, bob = users = User("ada"), User("bob")
    server, settings, cli = hushtrace.server, hushtrace.settings, hushtrace.cli
    otlp = {"Authorization": f"Bearer {server.token('ingest', tenant=TENANT)['token']}"}
    fill(hushtrace, users, otlp)
    backup = cli.json("backup", tmp_path / "backup")
    with hushtrace.inside() as query:
        everywhere, bobs, total = holding(bob.ids, query, settings), rows_of(bob, query), query(TOTAL)
        assert holding(ada.ids, query, settings) == everywhere
        parts = parts_holding(ada.ids, query)
    tables = {f"{name}_rows" for name in ("event", "run", "ledger", "finding", "score", "review")}
    assert everywhere >= tables | {"control", "audit_log", "archive", "vault_files", "exports"}
    assert ("Kafka" in everywhere) == bool(settings.kafka)
    assert Decimal(backup["ledger_usd"]) == total[0]["usd"] > 0
    assert all(part.is_dir() for part in parts) and (parts or settings.clickhouse)

    def assert_erased(query):
        assert holding(ada.ids, query, settings) == set()
        assert holding(bob.ids, query, settings) == everywhere - {"Kafka"}
        assert rows_of(bob, query) == bobs
        assert query(TOTAL) == total
        sealed = [path.relative_to(settings.vault) for path in Path(settings.vault).rglob("*.sealed")]
        index = query("SELECT file, run_id FROM vault_files")
        assert {row["file"]: row["run_id"] for row in index} == {str(path): "bob-sdk" for path in sealed}

    hushtrace.start(doomed=True)
    with Feed(hushtrace.send_live, seed=5, pause=0.4) as feed:
        wait_for("live traffic", lambda: feed.acknowledged)
        job = hushtrace.post("/api/v1/erasures", json={"tenant": TENANT, "subjects": [ada.name]}).json()["id"]
        wait_for("the crash", lambda: not server.running, 60)
        assert any(ada.pseudonym in text for place, text in files(settings.data) if place == "archive")
        hushtrace.start()
        receipt = cli.json("erasure", "show", job, "--wait")
        assert receipt["complete"], receipt
        hushtrace.post("/v1/traces", json=ada.root, headers=otlp)
        hushtrace.post("/v1/events", content=lines(reversed(ada.events)))
        hushtrace.post("/v1/traces", json=ada.child, headers=otlp)
        hushtrace.settle()
        cli.json("erasure", "sweep")
        feed.finish()
    assert not [part for part in parts if part.exists()]
    assert (receipt := server.get(f"erasures/{job}"))["complete"], receipt
    hushtrace.settle()
    with hushtrace.inside() as query:
        assert_erased(query)
        live = query("SELECT concat(run_id, '/', event_id) AS id FROM agent_events WHERE run_id LIKE 'run_%'")
        assert sorted(row["id"] for row in live) == sorted(feed.book.ids)

    hushtrace.stop()
    restored = ChildCli(server.env).json("restore", tmp_path / "backup", "--replace")
    assert restored["ledger_usd"] == backup["ledger_usd"]
    assert ("Kafka" in restored["tombstone_sources"]) == bool(settings.kafka)
    with hushtrace.inside() as query:
        assert_erased(query)
        assert not query("SELECT 1 FROM event_rows WHERE run_id LIKE 'run_%'")
