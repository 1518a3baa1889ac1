"""Record a small store as the installed release writes it. Usage: python -m tests.upgrade.record FILE

Run it with the release that is to be kept readable. The traffic is simulated.
"""

import json
import lzma
import sys
import tempfile
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from benchmarks.traffic import traffic
from hushtrace.privacy.keys import Keyring
from hushtrace.sinks.store import Store
from tests.pipeline.harness import lines
from tests.services.cli import Cli
from tests.services.server import KEY, Server

TENANT, SUBJECT = "acme", "ada"


def text(store, sql):
    """A query's rows as sorted JSON Lines."""
    with store.client() as client:
        return sorted(client.raw_query(sql, fmt="JSONEachRow").decode().splitlines())


def fill(server):
    key, people = Keyring(KEY).tenant(TENANT), {}
    events = list(traffic(250, seed=7, open_runs=2))
    for event in events:
        name = people.setdefault(event["run_id"], (SUBJECT, "bob", "cy")[len(people) % 3])
        event |= {"tenant_hash": key.tenant_hash, "subject_hash": key.subject(name)}
        if event["event"] == "tool_call_completed" and len(people) < 4 and event["status"] == "ok":
            event["result_digest"] = key.digest(b"same")
        if "tool" in event and len(people) < 4:
            event |= {"tool": "doc.get", "argument_digest": key.digest(b"same")}
    server.http.post("/v1/events", content=lines(events) + b"\nnot an event").raise_for_status()
    finding = server.get("findings")[0]
    for route, body in {
        f"findings/{finding['id']}/review": {"verdict": "right"},
        f"causes/{finding['run_id']}": {"cause": "tool"},
        "quotas": {
            "tenant": TENANT,
            "subject": SUBJECT,
            "period": "day",
            "measure": "tokens",
            "limit": 10**9,
        },
    }.items():
        reply = server.http.post(f"/api/v1/{route}", json=body)
        assert reply.is_success, (route, reply.text)
    bill = f"date,model,amount\n{events[0]['time'][:10]},gpt-4.1,1.25\n"
    (sheet := server.log.with_name("bill.csv")).write_text(bill)
    assert Cli(server.env).json("reconcile", sheet)["rows"]
    return server.token("viewer", tenant=TENANT)["token"]


def record(folder):
    with Server(folder) as server:
        token = fill(server)
        server.stop()
    with closing(Store.open(server.settings)) as store:
        found = store.query(
            """SELECT name, engine = 'View' AS view, create_table_query AS statement FROM system.tables
            WHERE database = currentDatabase()"""
        )
        views = (files("hushtrace.sinks") / "views.sql").read_text()
        found.sort(key=lambda row: views.find(f"VIEW {row['name']} AS"))
        whole = "SETTINGS asterisk_include_materialized_columns = 1"
        return {
            "token": token,
            "statements": [row["statement"] for row in found],
            "tables": {
                r["name"]: text(store, f"FROM {r['name']} SELECT * {whole}") for r in found if not r["view"]
            },
            "views": {r["name"]: text(store, f"FROM {r['name']} SELECT *") for r in found if r["view"]},
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_bytes(lzma.compress(json.dumps(record(folder)).encode()))
