"""The outbox's table, and the little that differs between sqlite3 and psycopg."""

import sqlite3
from typing import Any

TABLE = "hushtrace_outbox"
SCHEMA = f"""CREATE TABLE IF NOT EXISTS {TABLE} (
    id TEXT PRIMARY KEY,
    tenant TEXT,
    tenant_hash TEXT NOT NULL,
    record BYTEA NOT NULL,
    refused BOOLEAN NOT NULL DEFAULT FALSE
)"""
"""For SQLite and PostgreSQL alike."""


class OutboxError(RuntimeError):
    """The outbox or its relay cannot work as asked. The message is safe to log."""


def dialect(connection: Any, statement: str) -> str:
    """The statement with this connection's placeholders."""
    return statement if isinstance(connection, sqlite3.Connection) else statement.replace("?", "%s")


def in_transaction(connection: Any) -> bool:
    """Whether a transaction is open and has not failed."""
    if isinstance(connection, sqlite3.Connection):
        return connection.in_transaction
    return bool(connection.info.transaction_status.name == "INTRANS")


def require_transaction(connection: Any) -> None:
    """Raise unless the next statement will be part of a transaction."""
    if not isinstance(connection, sqlite3.Connection) and not hasattr(connection, "pgconn"):
        raise OutboxError(
            f"The outbox needs a sqlite3 or psycopg connection, not {type(connection).__name__}"
        )
    commits_alone = getattr(connection, "autocommit", None) is True or (
        isinstance(connection, sqlite3.Connection) and connection.isolation_level is None
    )
    if commits_alone and not in_transaction(connection):
        raise OutboxError("The connection is in autocommit mode: begin a transaction before joining it")
