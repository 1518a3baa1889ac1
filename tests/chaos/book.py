"""The harness's own record of what was acknowledged, and the audit of a store against it."""

import uuid
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas import records
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.store import Store
from tests.pipeline.harness import VIEWS
from tests.services.server import KEY

# Calls to this model state their own cost, so the book knows their amounts without a price table.
SELF_PRICED = "in-house-7b"
COMPARED = ("agent_events", "agent_runs", "cost_ledger", "findings")
CHARGES = f"""
SELECT span_id, input_tokens, output_tokens, if(model = '{SELF_PRICED}', cost_usd, NULL) AS amount
FROM cost_ledger WHERE kind = 'model' AND input_tokens + output_tokens > 0
"""


def new_database(url):
    return Settings(key=KEY, clickhouse=url, database=f"chaos_{uuid.uuid4().hex}")


class Book:
    def __init__(self):
        self.ids, self.charges, self.poison, self._records = [], [], [], []

    def acknowledge(self, events, lines):
        self._records.append(records.pack(lines))
        self.ids += [f"{event['run_id']}/{event['event_id']}" for event in events]
        for event in events:
            if usage := event.get("usage"):
                amount = Decimal(usage["reported_cost_usd"]) if event["model"] == SELF_PRICED else None
                self.charges.append((event["span_id"], usage["input_tokens"], usage["output_tokens"], amount))

    def audit(self, settings, reference_url):
        """Fail unless the store matches this book, and a fault-free run of it. Returns what it holds."""
        with closing(Store(settings)) as store, closing(Store.open(new_database(reference_url))) as reference:
            self._replay(reference)
            ids = store.arrow("SELECT concat(run_id, '/', event_id) AS id FROM agent_events")["id"]
            charges = [tuple(row.values()) for row in store.query(CHARGES)]
            letters = [row["source"] for row in store.query("SELECT source FROM dead_letters FINAL")]
            faults = [
                *_differences("events", self.ids, ids.to_pylist()),
                *_differences("charges", self.charges, charges),
                *_differences("dead letters", self.poison, letters),
            ]
            held = {}
            for view in COMPARED:
                got, wanted = _digest(store, view), _digest(reference, view)
                held[view] = got["rows"]
                if got != wanted or not wanted["rows"]:
                    faults.append(f"{view}: {got}, but {wanted} without faults")
            assert not faults, "\n".join(faults)
            [money] = store.query("SELECT sum(cost_usd) AS cost_usd FROM cost_ledger")
            return held | {"dead_letters": len(letters), "cost_usd": money["cost_usd"].normalize()}

    def _replay(self, store):
        pipeline, now = Pipeline(store, store.settings), datetime.now(UTC)
        group, size = [], 0
        for number, record in enumerate(self._records, 1):
            group.append(("reference", record, now))
            size += records.unpacked_size(record)
            if size > records.MAX_BYTES or number == len(self._records):
                pipeline.write(pipeline.intake.records(group))
                group, size = [], 0


def _digest(store, view):
    """Changes with any value of any row, whatever their order."""
    rows = f"SELECT {VIEWS[view]} FROM {view}"
    return store.query(f"SELECT count() AS rows, sum(cityHash64(toString(tuple(*)))) AS hash FROM ({rows})")[
        0
    ]


def _differences(what, acknowledged, stored):
    acknowledged, stored = Counter(acknowledged), Counter(stored)
    for verdict, odd in ("lost", acknowledged - stored), ("invented or repeated", stored - acknowledged):
        if odd:
            yield f"{odd.total():,} {what} {verdict}, such as {next(iter(odd))}"
