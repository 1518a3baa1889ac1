"""Publish what an outbox has committed."""

import sqlite3
import time
from collections import deque
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from hushtrace.producers.database import TABLE, OutboxError, dialect
from hushtrace.producers.producer import connect
from hushtrace.producers.recorder import REMEMBERED_TENANTS
from hushtrace.producers.sender import Unavailable, Warnings, log
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings

# There is no cursor to keep, so a transaction that commits late is simply found by the next look.
_OLDEST = f"SELECT id, tenant, tenant_hash, record FROM {TABLE} WHERE NOT refused ORDER BY id LIMIT 200"
_LONGEST_PAUSE = 10.0


class Relayed(NamedTuple):
    events: int
    """Events that were acknowledged, and whose rows are gone."""
    refused_rows: int
    """Rows that stay in the table, marked `refused`, because the server refused an event in them."""


class Relay:
    """Moves an outbox's rows to Kafka, if that is set, else to the server. It needs no key.

    `database` is a `postgresql://` URL or the path of a SQLite file. A row is deleted only after its
    acknowledgement. A crash or a second relay may send it again, which the store's event ids absorb.
    """

    def __init__(self, database: str | Path, settings: Settings | None = None, **keywords: Any) -> None:
        if settings is None or keywords:
            settings = Settings.load(**(dict(settings or {}) | keywords))
        self._address = str(database)
        self._names: deque[dict[str, str]] = deque(maxlen=REMEMBERED_TENANTS)
        self._named: set[str] = set()
        self._transport = connect(settings, self._names, Warnings())
        self._open, self._error = _driver(self._address)
        self._connection: Any = None

    def drain(self) -> Relayed:
        """Publish until nothing is left. Raises `Unavailable` if the database or the backend fails."""
        events = 0
        while rows := self._execute(_OLDEST):
            while rows:
                events += self._publish(self._next_record(rows))
        return Relayed(events, self._execute(f"SELECT count(*) FROM {TABLE} WHERE refused")[0][0])

    def run(self, interval: float = 0.5) -> NoReturn:
        """Publish for ever, and wait out failures."""
        fault, pause = "", interval
        while True:
            try:
                self.drain()
                fault, pause = "", interval
            except Unavailable as error:
                if fault != str(error):
                    log.warning("Hushtrace: the outbox is waiting: %s", fault := str(error))
                pause = max(min(2 * pause, _LONGEST_PAUSE), error.retry_after)
            time.sleep(pause)

    def close(self) -> None:
        self._disconnect()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_record(self, rows: list[Any]) -> dict[str, bytes]:
        """Take as many rows as fill a record, and give their lines by row id."""
        taken: dict[str, bytes] = {}
        size = 0
        while rows and size < records.TARGET_BYTES:
            id, tenant, tenant_hash, record = rows.pop(0)
            try:
                taken[id] = records.unpack(bytes(record))
            except records.Refused:
                self._set_aside(id)
                continue
            size += len(taken[id])
            if tenant and tenant_hash not in self._named:
                self._named.add(tenant_hash)
                self._names.append({"name": tenant, "tenant_hash": tenant_hash})
        return taken

    def _publish(self, rows: dict[str, bytes]) -> int:
        lines = [line for text in rows.values() for line in text.splitlines()]
        if lines and self._transport.send(records.pack(lines)):
            if len(rows) > 1:
                return sum(self._publish({id: text}) for id, text in rows.items())
            self._set_aside(*rows)
            return 0
        if rows:
            self._execute(f"DELETE FROM {TABLE} WHERE id IN ({','.join('?' * len(rows))})", *rows)
        return len(lines)

    def _set_aside(self, id: str) -> None:
        self._execute(f"UPDATE {TABLE} SET refused = TRUE WHERE id = ?", id)
        log.warning("Hushtrace: a row was refused, and stays in %s with `refused` set", TABLE)

    def _execute(self, statement: str, *values: str) -> list[Any]:
        """Each statement commits alone, so no lock is held while the backend is slow."""
        try:
            self._connection = connection = self._connection or self._open(self._address)
            with closing(connection.execute(dialect(connection, statement), values)) as cursor:
                return list(cursor) if cursor.description else []
        except self._error as error:
            self._disconnect()
            # PostgreSQL's own message may quote the address, with its password.
            cause = str(error) if isinstance(error, sqlite3.Error) else type(error).__name__
            raise Unavailable(f"cannot use the table {TABLE} in the database: {cause}") from None

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(self._error):
                connection.close()


def _driver(address: str) -> tuple[Any, type[Exception]]:
    """How to connect, and the base of the driver's errors."""
    if not address.startswith(("postgresql://", "postgres://")):
        if "://" in address or not Path(address).is_file():
            raise OutboxError(
                "The database must be a postgresql:// URL or the path of an existing SQLite file"
            )
        return lambda path: sqlite3.connect(
            path, isolation_level=None, check_same_thread=False
        ), sqlite3.Error
    try:
        import psycopg
    except ImportError:
        raise OutboxError("PostgreSQL needs psycopg: pip install psycopg") from None
    return lambda url: psycopg.connect(url, autocommit=True, connect_timeout=10), psycopg.Error
