"""Findings that arrive as events."""

import orjson

FIRED = {"event": "rule_fired", "run_id": "r", "event_id": "e", "rule": "budget", "mode": "enforce"}


def test_redelivery_writes_a_lost_finding_again_and_only_once(harness):
    event = FIRED | {
        "time": "2026-01-01T00:00:00Z",
        "measure": "cost_usd",
        "threshold": "0.10",
        "observed": 2,
    }
    harness.send(event)
    before = harness.one("SELECT * FROM findings")
    with harness.store.client() as client:
        client.command("TRUNCATE TABLE finding_rows")
    harness.restart()
    harness.send(event, event)

    assert harness.one("SELECT * FROM findings") == before
    assert orjson.loads(before["evidence"]) == {"measure": "cost_usd", "threshold": "0.1", "observed": "2"}
