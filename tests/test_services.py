"""The ClickHouse fixture behaves as a server does, through the real HTTP client."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import clickhouse_connect
import pyarrow as pa
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError

from tests.services.clickhouse import ClickHouseServer

TEXT = "it's\ta \\ 'line'\n FORMAT CSV\né"


def connect_with_table(url, **options):
    database = f"test_{uuid.uuid4().hex}"
    clickhouse_connect.get_client(dsn=url).command(f"CREATE DATABASE {database}")
    client = clickhouse_connect.get_client(
        dsn=url, database=database, autogenerate_session_id=False, **options
    )
    client.command("CREATE TABLE t (n Int64, s String) ENGINE MergeTree ORDER BY n")
    return client


@pytest.mark.parametrize("compress", [False, "lz4", "zstd", "gzip"])
def test_every_kind_of_insert_reads_back(clickhouse_url, compress):
    client = connect_with_table(clickhouse_url, compress=compress)
    client.insert("t", [(1, TEXT)])
    client.insert_arrow("t", pa.table({"n": [2], "s": [TEXT]}))
    client.raw_insert("t", insert_block=b'{"n": 3, "s": "raw"}\n', fmt="JSONEachRow")
    client.command("INSERT INTO t SELECT 4, {s:String}", parameters={"s": TEXT})
    found = client.query("SELECT n FROM t WHERE s = {s:String} ORDER BY n", parameters={"s": TEXT})
    assert found.result_rows == [(1,), (2,), (4,)]
    assert client.query_arrow("SELECT s FROM t WHERE n = 3")["s"].to_pylist() == ["raw"]
    assert client.raw_query("SELECT count() FROM t", fmt="CSV") == b"4\n"
    assert client.query_arrow("SELECT s FROM t WHERE n = 9").column_names == ["s"]


def test_long_parameters_arrive_whole(clickhouse_url):
    client = clickhouse_connect.get_client(dsn=clickhouse_url)
    ids = [f"é{n:030}" for n in range(3000)]
    assert client.query("SELECT {ids:Array(String)}", parameters={"ids": ids}).first_row == (ids,)


def test_a_setting_lasts_one_request_and_errors_carry_their_code(clickhouse_url):
    client = connect_with_table(clickhouse_url)
    with pytest.raises(DatabaseError) as refused:
        client.command("DROP TABLE t", settings={"readonly": 1, "max_result_rows": 5})
    assert refused.value.code == 164
    client.command("DROP TABLE t")
    assert client.command("EXISTS t") == 0


def test_concurrent_requests_keep_their_own_parameters(clickhouse_url):
    client = connect_with_table(clickhouse_url)

    def round_trip(n):
        client.insert_arrow("t", pa.table({"n": [n], "s": [str(n)]}))
        return client.query("SELECT s FROM t WHERE n = {n:Int64}", parameters={"n": n}).result_rows

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(round_trip, range(36))) == [[(str(n),)] for n in range(36)]


def test_rows_outlast_a_stop_and_a_kill(tmp_path):
    with ClickHouseServer(tmp_path) as server:
        client = connect_with_table(server.url)
        for count, end in enumerate([server.stop, server.kill], 1):
            client.insert("t", [(count, "")])
            end()
            with pytest.raises(OperationalError):
                client.command("SELECT 1")
            server.start()
            assert client.command("SELECT count() FROM t") == count
