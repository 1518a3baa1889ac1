"""An admin's own SQL, held to reading."""

import json
import re
from contextlib import closing
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from hushtrace.queries.scope import QueryError
from hushtrace.sinks.store import Store, StoreUnavailable

MAX_ROWS = 100_000
MAX_SECONDS = 30
_SETTINGS = {
    "max_result_rows": MAX_ROWS,
    "max_result_bytes": 256 << 20,
    "max_memory_usage": 2 << 30,
    "max_execution_time": MAX_SECONDS,
    "date_time_output_format": "iso",
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_quote_decimals": 1,
    "output_format_json_validate_utf8": 1,
    # Last, because chDB applies settings one by one and none can change after it.
    "readonly": 1,
}
_READS = re.compile(r"[(\s]*(SELECT|WITH|SHOW|DESCRIBE|EXPLAIN|EXISTS)\b")
_OUTSIDE = re.compile(r"\b(?:outfile|file|python|eval|catboostEvaluate)\b", re.IGNORECASE)
"""What may reach past chDB's tables even when read-only. Bare words, since `APPLY file` is a call too."""
_NOISE = re.compile(r"(?:: In scope .*formatQuery| Expected one of: | \((?:for url|version) ).*", re.DOTALL)


def run_read_only(store: Store, text: str) -> list[dict[str, Any]]:
    # On chDB `readonly` outlasts the query and cannot be lifted, so this client never joins the pool.
    with closing(store.new_client()) as client:
        try:
            reply = client.raw_query(_statement(client, text), settings=dict(_SETTINGS), fmt="JSONEachRow")
        except OperationalError as error:
            raise StoreUnavailable("ClickHouse did not answer") from error
        except ClickHouseError as error:
            raise QueryError(_message(error)) from None
    return [json.loads(line) for line in reply.splitlines()]


def _statement(client: Client, text: str) -> str:
    """The text as ClickHouse's own parser spells it, if it is one statement that reads tables.

    chDB runs several statements at once and reaches local files, whatever `readonly` says.
    """
    [(statement, without_literals)] = client.query(
        "SELECT formatQuerySingleLine({text:String}) AS statement, normalizeQuery(statement)", {"text": text}
    ).result_rows
    if not _READS.match(without_literals):
        raise QueryError("SQL is read-only here: use SELECT, SHOW, DESCRIBE or EXPLAIN")
    if word := _OUTSIDE.search(without_literals):
        raise QueryError(f"SQL reads only tables here, so the word `{word[0]}` is not allowed")
    if re.search(r" FORMAT \w+$", without_literals):
        raise QueryError("Rows come back as a table or JSON, so leave out the FORMAT clause")
    return str(statement)


def _message(error: ClickHouseError) -> str:
    return _NOISE.sub("", str(error).rpartition("DB::Exception: ")[2]).strip()
