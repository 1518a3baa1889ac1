"""An agent that survives a crash: a lease, a compare-and-swap checkpoint, and a trace that commits with it.

    python examples/durable_agent.py agent.db task-1     # or a postgresql:// URL
    hushtrace relay agent.db --once

The checkpoint alone decides what happens next. The trace is never read back.
"""

import sqlite3
import sys
import time
import uuid
from contextlib import closing, contextmanager

from hushtrace.producers import Outbox

TASKS = """CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, owner TEXT, lease_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0, step INTEGER NOT NULL DEFAULT 1, attempts INTEGER NOT NULL DEFAULT 0
)"""


class Superseded(Exception):
    """Another worker holds the task, or has moved it on."""


def ask_model():
    """Stands in for a provider."""
    return {
        "object": "chat.completion",
        "choices": [],
        "usage": {"prompt_tokens": 812, "completion_tokens": 164},
    }


def refund(idempotency_key):
    """Stands in for a payment service. The key makes a second attempt harmless."""
    return {"refund": idempotency_key}


def connect(address):
    if address.startswith(("postgresql://", "postgres://")):
        import psycopg

        return psycopg.connect(address)
    return sqlite3.connect(address)


class Agent:
    def __init__(self, database, outbox, task, lease_seconds=30):
        self.database, self.outbox, self.task, self.lease_seconds = database, outbox, task, lease_seconds
        self.name = uuid.uuid4().hex

    def execute(self, statement, *values):
        if not isinstance(self.database, sqlite3.Connection):
            statement = statement.replace("?", "%s")
        return self.database.execute(statement, values)

    @contextmanager
    def transaction(self):
        try:
            yield
        except BaseException:
            self.database.rollback()
            raise
        self.database.commit()

    def acquire(self):
        """Take the task if its lease has run out, and load its checkpoint."""
        with self.transaction():
            self.execute(TASKS)
            self.execute(Outbox.SCHEMA)
            self.execute("INSERT INTO tasks (id) VALUES (?) ON CONFLICT DO NOTHING", self.task)
            found = self.execute(
                "UPDATE tasks SET owner = ?, lease_until = ? WHERE id = ? AND lease_until <= ? "
                "RETURNING version, step, attempts",
                *(self.name, time.time() + self.lease_seconds, self.task, time.time()),
            ).fetchall()
            if not found:
                raise Superseded(self.task)
        [(self.version, self.step, self.attempts)] = found

    def checkpoint(self, run, step, attempts):
        """Move the task on and renew the lease. The run's events commit with that, or not at all."""
        with self.transaction(), self.outbox.join(self.database, run):
            swapped = self.execute(
                "UPDATE tasks SET version = version + 1, step = ?, attempts = ?, lease_until = ? "
                "WHERE id = ? AND version = ? AND owner = ? AND lease_until > ?",
                *(step, attempts, time.time() + self.lease_seconds),
                *(self.task, self.version, self.name, time.time()),
            )
            if not swapped.rowcount:
                raise Superseded(self.task)
            run.state(self.version + 1)
        self.version, self.step, self.attempts = self.version + 1, step, attempts

    @contextmanager
    def attempt(self, run, kind, name, **options):
        """Commit the intent before the call and the outcome after it. A crash between leaves it uncertain."""
        with kind(name, step=self.step, attempt=self.attempts + 1, **options) as call:
            self.checkpoint(run, self.step, self.attempts + 1)
            yield call
        self.checkpoint(run, self.step + 1, 0)

    def work(self, ask_model=ask_model, refund=refund):
        if self.step > 3:
            return
        with self.outbox.run("refund", tenant="acme", run_id=self.task, state_version=self.version) as run:
            if self.step == 1:
                with self.attempt(run, run.model, "gpt-4o-mini", provider="openai") as call:
                    call.record(ask_model())
            if self.step == 2:
                with self.attempt(run, run.tool, "refund", arguments={"task": self.task}) as call:
                    call.result(refund(self.task))
        self.checkpoint(run, 4, 0)


if __name__ == "__main__":
    address, task = sys.argv[1:]
    with closing(connect(address)) as database:
        agent = Agent(database, Outbox(), task)
        agent.acquire()
        agent.work()
