"""One run of 100,000 steps against one of 10,000, from the SDK through the embedded server to `show`."""

import tempfile
import time
from pathlib import Path

from hushtrace.producers import Producer
from tests.services.server import Server


def measure(steps: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        with Producer(server.settings) as producer:
            began = time.perf_counter()
            with producer.run("long", run_id="long") as run:
                for step in range(steps):
                    with run.model("gpt-4o-mini", provider="openai") as call:
                        call.usage(input_tokens=step + 1, output_tokens=1)
                    with run.tool("page", arguments=step) as call:
                        call.result(step)
            assert producer.flush(300)
        stored = time.perf_counter()
        assert len(server.get("runs/long")["spans"]) > 2 * steps
        return (stored - began) / steps * 1e6, (time.perf_counter() - stored) / steps * 1e6


def main() -> None:
    print(f"{'µs per step':24}{'10,000':>10}{'100,000':>10}{'ratio':>8}")
    for name, short, long in zip(
        ["record and store", "read the tree"], measure(10_000), measure(100_000), strict=True
    ):
        print(f"{name:24}{short:10.0f}{long:10.0f}{long / short:8.2f}")
