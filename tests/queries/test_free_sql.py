import socket
from contextlib import closing
from uuid import uuid4

import pytest

from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.queries import Queries, QueryError, Scope
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.store import Store


@pytest.fixture(scope="module", params=["chdb", "http"])
def store(request, tmp_path_factory):
    url = request.getfixturevalue("clickhouse_url") if request.param == "http" else None
    settings = Settings(data=tmp_path_factory.mktemp("store"), clickhouse=url, database=f"test_{uuid4().hex}")
    with closing(Store.open(settings)) as store:
        yield store


@pytest.fixture
def queries(store):
    return Queries(store, Keyring("k" * 32), Redactor(store.settings))


def test_values_are_ready_for_json(queries):
    text = "SELECT 0.0000001::Decimal128(18) AS a, 5::UInt64 AS b, '{c} %s \\\\ file' AS c, NULL AS d; --"
    assert queries.sql(text) == [{"a": "0.0000001", "b": 5, "c": "{c} %s \\ file", "d": None}]


@pytest.mark.parametrize(
    "text",
    [
        "INSERT INTO scores (run_id) VALUES ('x')",
        "DROP VIEW scores",
        "SET readonly = 0",
        "SELECT 1; DROP VIEW scores",
        "SELECT 1 SETTINGS readonly = 0",
        "SELECT 1 SETTINGS max_execution_time = 0",
        "SELECT 1 INTO OUTFILE '{folder}/out'",
        "SELECT * FROM file('{folder}/in', LineAsString)",
        "SELECT file('{folder}/in')",
        "SELECT * APPLY file FROM (SELECT '{folder}/in')",
        "SELECT * FROM numbers(1000000)",
    ],
)
def test_only_bounded_reads_of_tables_are_allowed(queries, tmp_path, text):
    (tmp_path / "in").write_text("secret")
    with pytest.raises(QueryError):
        queries.sql(text.format(folder=tmp_path))
    assert queries.sql("SELECT count() AS n FROM scores") == [{"n": 0}]
    assert not (tmp_path / "out").exists()


def test_no_address_can_be_fetched(queries):
    with socket.create_server(("127.0.0.1", 0)) as own, pytest.raises(QueryError, match="READONLY"):
        queries.sql(f"SELECT * FROM url('http://127.0.0.1:{own.getsockname()[1]}', LineAsString, 'a String')")


def test_the_store_can_still_write_and_read_afterwards(queries, store):
    with pytest.raises(QueryError, match=r"^Unknown expression identifier .nope"):
        queries.sql("SELECT nope FROM agent_runs")
    store.insert_rows("run_rows", [{"tenant_hash": "t", "run_id": "r"}])
    assert queries.sql("SELECT run_id FROM agent_runs") == [{"run_id": "r"}]
    assert queries.run(Scope(), "r").tenant == "t"


def test_a_format_clause_is_refused_by_name(queries):
    with pytest.raises(QueryError, match="leave out the FORMAT"):
        queries.sql("select 1 format CSV;")
