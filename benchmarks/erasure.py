"""Erase one subject, and a thousand, from ten million events, through a running server."""

import tempfile
import time
from pathlib import Path

from benchmarks.history import history
from tests.services.server import Server

EVENTS = 10_000_000
_LARGEST = "SELECT tenant_hash FROM agent_runs GROUP BY ALL ORDER BY uniqExact(subject_hash) DESC LIMIT 1"


def erase(count: int) -> tuple[int, float, float]:
    """Runs found, seconds until the views hide them, and seconds until the receipt is complete."""
    with tempfile.TemporaryDirectory() as folder:
        history(EVENTS, Path(folder) / "data")
        with Server(Path(folder)) as server:
            tenant = server.sql(_LARGEST)[0]["tenant_hash"]
            theirs = f"FROM agent_runs WHERE tenant_hash = '{tenant}'"
            some = f"SELECT DISTINCT subject_hash AS id {theirs} ORDER BY id LIMIT {count}"
            subjects = [row["id"] for row in server.sql(some)]
            assert len(subjects) == count
            began = time.perf_counter()
            receipt = server.http.post(
                "/api/v1/erasures", json={"tenant": tenant, "subjects": subjects}
            ).json()
            assert server.sql(f"SELECT count() AS n {theirs} AND subject_hash IN {subjects}") == [{"n": 0}]
            hidden = time.perf_counter() - began
            while receipt["state"] == "pending":
                time.sleep(0.25)
                receipt = server.get(f"erasures/{receipt['id']}")
            assert receipt["complete"], receipt["reason"]
            return receipt["runs"], hidden, time.perf_counter() - began


def main() -> None:
    print(f"{f'{EVENTS:,} events':20}{'runs':>8}{'hidden, s':>12}{'removed, s':>12}{'ratio':>8}")
    alone = 0.0
    for count in (1, 1000):
        runs, hidden, removed = erase(count)
        alone = alone or removed
        print(
            f"{f'{count:,} subjects':20}{runs:8,}{hidden:12.2f}{removed:12.1f}{removed / alone:8.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
