"""An admin's own SQL, held to reading."""

import json
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from hushtrace.queries.scope import QueryError


def run_read_only(client: Client, text: str) -> list[dict[str, Any]]:
    try:
        reply = client.raw_query(text, settings={"readonly": 1}, fmt="JSONEachRow")
    except ClickHouseError as error:
        raise QueryError(str(error)) from None
    return [json.loads(line) for line in reply.splitlines()]
