"""Retention as its user meets it."""

import asyncio
import json
import time
from types import SimpleNamespace

from hushtrace.jobs.retention.job import Report
from hushtrace.server.api import retention
from hushtrace.sinks.store import StoreUnavailable
from tests.retention.conftest import NOW, day, run
from tests.services.cli import Cli
from tests.services.server import Server


def test_import_foretells_the_pass_and_archived_runs_open(tmp_path):
    ages = {"new": -1, "aged": -40, "expired": -100}
    events = [event for id, age in ages.items() for event in run(id, None, day(age))]
    file = tmp_path / "old.jsonl"
    file.write_text("\n".join(json.dumps({k: v for k, v in e.items() if v is not None}) for e in events))
    with Server(tmp_path) as server:
        cli = Cli(server.env)
        terms = {"purpose": "traces", "basis": "contract", "tenant": "acme"}
        for nonsense in ({"days": -1}, {"hot_days": 400}, {"basis": " "}):
            assert server.http.post("/api/v1/retention", json=terms | nonsense).status_code in (400, 422)
        cli("retention", "set", "traces", "--days", 90, "--basis", "contract", "--tenant", "acme")
        [own] = [row for row in server.get("retention")["terms"] if row["tenant"] == "acme"]
        assert (own["days"], own["hot_days"], own["basis"]) == (90, 30, "contract")

        foretold = cli.json("import", file, "--tenant", "acme")["retention"]
        assert foretold == {"dropped": 0, "to_remove": 5, "to_archive": 5}
        assert "Removed 1 expired runs, and archived 5 events" in cli("retention", "run").stdout
        assert [span["kind"] for span in server.get("runs/aged")["spans"]] == ["run", "model", "tool"]
        assert "5 of them had already expired" in cli("import", file, "--tenant", "acme").stdout
        assert {found["run_id"] for found in server.get("runs")} == {"new", "aged"}
        assert {"retention.set", "retention.run"} <= {entry["action"] for entry in server.get("audit")}


def test_a_long_pass_keeps_its_caller_waiting_and_then_says_how_it_ended(monkeypatch):
    monkeypatch.setattr(retention, "HEARTBEAT_SECONDS", 0.01)
    counts = dict.fromkeys(("expired_runs", "archived_runs", "archived_events", "held_runs"), 7)

    def slow(now, fail, actor):
        time.sleep(0.1)
        if fail:
            raise StoreUnavailable("The folder failed")
        return Report(time=NOW, dry_run=False, removed=[], archive=True, holds=[], **counts)

    async def answer(fail):
        server = SimpleNamespace(
            schedule=SimpleNamespace(run=asyncio.to_thread), retention=SimpleNamespace(run=slow)
        )
        reply = await retention.run(SimpleNamespace(id="root"), server, fail)
        body = "".join([piece async for piece in reply.body_iterator])
        assert body.startswith(" ")
        return json.loads(body)

    assert asyncio.run(answer(False))["expired_runs"] == 7
    assert asyncio.run(answer(True)) == {"detail": "The folder failed"}
