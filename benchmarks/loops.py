"""Loops in public agent runs, beside other rules, and how soon a loop's finding shows."""

import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hushtrace.producers import Producer
from hushtrace.rules.loops import action, baseline
from tests.conftest import SHARED_DATA
from tests.pipeline.harness import lines
from tests.services.server import Server

Row = dict[str, Any]


def trajectories(shared_data: Path) -> dict[str, Row]:
    files = sorted((shared_data / "trajectories").glob("*.jsonl"))
    runs = (json.loads(line) for file in files for line in file.read_bytes().splitlines())
    return {f"run-{number}": run for number, run in enumerate(runs)}


def events(runs: dict[str, Row]) -> Iterator[Row]:
    """The state version counts steps, which is the hardest case for a rule."""
    for run_id, run in runs.items():
        for number, step in enumerate(run["steps"], 1):
            yield {
                "event": "tool_call_completed",
                "run_id": run_id,
                "step": number,
                "state_version": number,
                "tool": step["tool"],
                "argument_digest": f"sha256:{step['args_digest']}",
                "result_digest": f"sha256:{step['result_digest']}",
                "status": "ok" if step["ok"] else "error",
            }


def _baseline(steps: list[Row]) -> bool:
    actions = [
        action(n, n, str(n), s["tool"], s["args_digest"], s["result_digest"], not s["ok"], False, False, None)
        for n, s in enumerate(steps, 1)
    ]
    return any(baseline(actions[:end]) for end in range(len(actions) + 1))


def _repeats(steps: list[Row], fields: tuple[str, ...], turns: dict[int, int]) -> bool:
    """Whether some cycle makes as many turns as its period is given."""
    seen = [[step[field] for field in fields] for step in steps]
    return any(
        seen[at : at + period * count] == seen[at : at + period] * count
        for period, count in turns.items()
        for at in range(len(seen) - period * count + 1)
    )


_CALL = ("tool", "args_digest")
YARDSTICKS: dict[str, Callable[[list[Row]], bool]] = {
    "baseline alone": _baseline,
    "OpenHands-like": lambda steps: _repeats(steps, (*_CALL, "result_digest"), {1: 4, 2: 3}),
    "Gemini-like": lambda steps: _repeats(steps, _CALL, dict.fromkeys(range(1, 6), 5)),
}


def _compare(server: Server, runs: dict[str, Row]) -> None:
    server.http.post("/v1/events", content=lines(events(runs))).raise_for_status()
    flagged: dict[str, set[str]] = {"all runs": set(runs), "Hushtrace": set()}
    for finding in server.get("findings", limit=100_000):
        for name in ("Hushtrace", f"  {finding['evidence']['pattern']}"):
            flagged.setdefault(name, set()).add(finding["run_id"])
    for name, rule in YARDSTICKS.items():
        flagged[name] = {run_id for run_id, run in runs.items() if rule(run["steps"])}
    print(f"{'runs flagged':20}{'failed':>8}{'successful':>12}{'unknown':>9}")
    for name, ids in flagged.items():
        count = Counter(runs[run_id]["outcome"] for run_id in ids)
        print(f"{name:20}{count['failure']:8}{count['success']:12}{count['unknown']:9}")


def _delay(server: Server, producer: Producer, tenant: str) -> float:
    """From the end of the call that completes a loop until the API lists it. Nothing is flushed."""
    with producer.run("stuck", tenant=tenant) as run:
        for _ in range(3):
            with run.tool("search", arguments="same") as call:
                call.result([])
        began = time.perf_counter()
        while not server.get("findings", tenant=tenant):
            assert time.perf_counter() - began < 30, "The loop was not found"
            time.sleep(0.02)
        return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        if runs := trajectories(SHARED_DATA):
            _compare(server, runs)
        else:
            print("The comparison needs ../shared/data/trajectories")
        with Producer(server.settings) as producer:
            delays = [_delay(server, producer, f"tenant-{number}") for number in range(10)]
    print(f"a finding shows after {statistics.median(delays):.2f} s (median), {max(delays):.2f} s at most")
