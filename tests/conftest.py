"""Real services for tests: an address from the environment, else a container, else a local process."""

import gc
import os
import uuid
from pathlib import Path

import pytest

from tests.pipeline.harness import Harness
from tests.services import containers
from tests.services.clickhouse import ClickHouseServer
from tests.services.kafka import KafkaCluster
from tests.services.postgres import postgres_server
from tests.services.process import Process, ServiceMissing
from tests.services.s3 import s3_server
from tests.services.server import Server

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# These go first, so that the run does not end with one worker busy and the others idle.
SLOWEST = [
    "tests/erasure/test_end_to_end.py",
    "tests/evals/test_sentinel_audit.py",
    "tests/cli/test_demo.py",
    "tests/test_worker.py",
    "tests/chaos/",
    "tests/server/test_serve.py",
    "tests/test_end_to_end.py",
    "tests/web/",
    "tests/frameworks/",
    "tests/producers/",
    "tests/otel/",
    "tests/server/",
    "tests/vault/",
    "tests/pipeline/",
    "tests/queries/",
    "tests/evals/",
    "tests/gate/",
    "tests/judges/",
    "tests/upgrade/",
]


def pytest_configure():
    Process.fork = True


def pytest_collection_modifyitems(items):
    def rank(item):
        return next((n for n, path in enumerate(SLOWEST) if item.nodeid.startswith(path)), len(SLOWEST))

    items.sort(key=rank)
    # What was imported stays to the end, so no collection need search it.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """Skip a test whose fixture lacks a service, except in CI, where it fails."""
    try:
        return (yield)
    except ServiceMissing as missing:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(missing))


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    """Keep tests away from the user's own server, secrets and data."""
    for name in list(os.environ):
        if name.startswith("HUSHTRACE_") and not name.startswith("HUSHTRACE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HUSHTRACE_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Bootstrap servers, shared by all tests: use a topic and a group of your own."""
    if address := os.environ.get("HUSHTRACE_TEST_KAFKA"):
        yield address
    elif containers.engine_answers():
        with containers.kafka() as address:
            yield address
    else:
        with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster.bootstrap


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory):
    """A local `KafkaCluster` that also has a listener for SASL over TLS."""
    with KafkaCluster(tmp_path_factory.mktemp("secure-kafka"), secure=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def clickhouse_url(tmp_path_factory):
    """A URL with no database, shared by all tests: use a database of your own."""
    if url := os.environ.get("HUSHTRACE_TEST_CLICKHOUSE"):
        yield url
    elif containers.engine_answers():
        with containers.clickhouse() as url:
            yield url
    else:
        with ClickHouseServer(tmp_path_factory.mktemp("clickhouse")) as server:
            yield server.url


@pytest.fixture(scope="session")
def session_harness(tmp_path_factory, clickhouse_url):
    database = f"test_{uuid.uuid4().hex}"
    return Harness(clickhouse=clickhouse_url, database=database, data=tmp_path_factory.mktemp("data"))


@pytest.fixture
def harness(session_harness):
    """A pipeline on an empty store."""
    session_harness.reset()
    return session_harness


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL URL with no database, shared by all tests: create a database of your own."""
    with postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server, shared by all tests: `s3.place()` is a new, empty place for a `Folder`."""
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An embedded `hushtrace serve`, shared by all tests: use a tenant of your own, and never stop it."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside data sets, which the repository does not hold."""
    if not SHARED_DATA.is_dir():
        raise ServiceMissing("Put the outside data sets in ../shared/data, beside the checkout")
    return SHARED_DATA
