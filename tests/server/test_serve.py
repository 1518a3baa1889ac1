"""Starting, crashing and outages, on real stores and a real broker."""

import socket

import pytest

from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.server import serve
from tests.server.calls import bearer, event, eventually, lines, run_ids, send, unique
from tests.services.clickhouse import ClickHouseServer
from tests.services.kafka import KafkaCluster
from tests.services.server import Server


@pytest.fixture
def own_broker(tmp_path):
    with KafkaCluster(tmp_path / "kafka") as cluster:
        yield cluster


def test_with_nothing_configured_secrets_tokens_and_events_survive_a_crash(tmp_path):
    with Server(tmp_path, token=None, key=None) as server:
        assert {(tmp_path / "data" / name).stat().st_mode & 0o777 for name in ("token", "key")} == {0o600}
        kept, revoked = server.token("ingest", tenant="acme"), server.token("ingest")
        server.http.delete(f"/api/v1/tokens/{revoked['id']}").raise_for_status()
        send(server, lines(event("before")), **bearer(kept)).raise_for_status()
        server.restart()
        send(server, lines(event("after")), **bearer(kept)).raise_for_status()
        assert send(server, b"", **bearer(revoked)).status_code == 401
        assert run_ids(server, tenant="acme") == {"before", "after"}


def test_with_kafka_only_the_broker_decides_whether_events_are_taken(own_broker, tmp_path):
    with (
        ClickHouseServer(tmp_path / "store") as store,
        Server(tmp_path / "server", kafka=own_broker.bootstrap, clickhouse=store.url) as server,
    ):
        ingest = bearer(server.token("ingest"))
        store.kill()
        receipt = send(server, lines(event("run")) + b"broken\n", "acme", **ingest).json()
        assert (receipt["accepted"], receipt["rejected"]) == (1, 1)
        store.start()
        eventually(lambda: server.get("status")["lag"] == 1)
        eventually(lambda: "acme" in str(server.sql("SELECT value FROM control WHERE kind = 'tenant'")))

        own_broker.kill()
        refused = send(server, lines(event("run")), **ingest)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigurationError, match="in use"):
        serve(Settings.load(), port=taken.getsockname()[1])


def test_a_busy_store_is_named(server, tmp_path):
    with pytest.raises(RuntimeError, match="another"):
        Server(tmp_path, data=server.settings.data).start()


def test_a_cluster_never_makes_up_its_secrets(server):
    with pytest.raises(ConfigurationError, match="HUSHTRACE_TOKEN and HUSHTRACE_KEY"):
        serve(Settings.load(clickhouse=server.url), port=0)


def test_servers_share_tokens_and_keep_checking_them_through_an_outage(tmp_path):
    with (
        ClickHouseServer(tmp_path / "store") as store,
        Server(tmp_path / "one", clickhouse=store.url) as one,
        Server(tmp_path / "two", clickhouse=store.url) as two,
    ):
        kept, revoked = one.token("ingest"), one.token("ingest")
        assert send(two, b"", **bearer(revoked)).status_code == 200
        one.http.delete(f"/api/v1/tokens/{revoked['id']}").raise_for_status()
        eventually(lambda: send(two, b"", **bearer(revoked)).status_code == 401, seconds=10)

        store.kill()
        status = two.http.get("/api/v1/status", headers=bearer(kept)).json()
        assert status["role"] == "ingest" and "ClickHouse" in status["problems"][0]
        assert send(two, b"", **bearer(revoked)).status_code == 401
        refused = send(two, lines(event("run")), "acme", **bearer(kept))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")

        store.start()
        send(two, lines(event("run")), "acme", **bearer(kept)).raise_for_status()
        assert run_ids(one, tenant="acme") == {"run"}


def test_with_kafka_the_server_hosts_the_worker_and_a_crash_loses_nothing(kafka, tmp_path):
    ids = {f"run-{n}" for n in range(50)}
    with Server(tmp_path, kafka=kafka, topic=unique("topic"), group=unique("group")) as server:
        receipt = send(server, lines(*map(event, ids)) + b"broken\n", "acme").json()
        assert (receipt["accepted"], receipt["rejected"]) == (50, 1)
        eventually(lambda: server.get("status")["dead_letters"] == 1)
        server.restart()
        eventually(lambda: run_ids(server, tenant="acme") == ids)
        eventually(lambda: server.get("status")["lag"] == 0)
        server.stop()
        assert "Traceback" not in server.log.read_text()
