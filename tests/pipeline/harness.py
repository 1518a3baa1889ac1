"""A pipeline on a real store, and its rows in a form that can be compared."""

import orjson

from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.store import Store

KEY = "a key for tests, and for nothing else"
VIEWS = {
    "agent_events": "* EXCEPT (received_at)",
    "agent_runs": "* EXCEPT (received_at, status), replaceOne(status, 'abandoned', 'running') AS state",
    "agent_steps": "*",
    "agent_model_calls": "*",
    "agent_tool_calls": "*",
    "cost_ledger": "*",
    "findings": "*",
}


def snapshot(query):
    """Every row of every view, without what depends on the time of receipt."""
    return {view: sorted(query(f"SELECT {columns} FROM {view}"), key=repr) for view, columns in VIEWS.items()}


def lines(events):
    return b"\n".join(map(orjson.dumps, events))


class Harness:
    def __init__(self, **settings):
        self.settings = Settings(key=KEY, **settings)
        self.store = Store.open(self.settings)
        self.query = self.store.query
        self.restart()

    def restart(self):
        self.pipeline = Pipeline(self.store, self.settings)

    def reset(self):
        with self.store.client() as client:
            for table in ("event_rows", "run_rows", "ledger_rows", "finding_rows", "dead_letters"):
                client.command(f"TRUNCATE TABLE {table}")
        self.restart()

    def send(self, *events):
        batch = self.pipeline.intake.lines(lines(events), "test")
        self.pipeline.write(batch)
        return batch.refusals

    def one(self, sql):
        [row] = self.query(sql)
        return row

    def snapshot(self):
        return snapshot(self.query)
