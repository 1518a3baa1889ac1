"""OTLP until queryable, the embedded server beside MLflow's tracing server; and the disk that a span takes.

Linux only. Both run in a network namespace that has only loopback. MLflow is installed, on first use, in a
virtual environment of its own in the user's cache folder.
"""

import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import httpx
import orjson
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from platformdirs import user_cache_path

from benchmarks.spans import interleaved_spans
from benchmarks.traffic import traffic
from tests.services.process import HOST, free_ports
from tests.services.server import Server

SENDERS, REQUEST_SPANS = 8, 500
OUR_REQUESTS, THEIR_REQUESTS = 160, 24
"""MLflow gets fewer so that each is busy for about as long."""
MLFLOW = user_cache_path("hushtrace") / "mlflow"
PROTOBUF = {"Content-Type": "application/x-protobuf"}
PHOENIX_BYTES = 1150
"""A span's share of Phoenix's SQLite file. It is quoted, not measured here."""
SDK_EVENTS, REQUEST_EVENTS = 200_000, 5000
Rates = tuple[float, float]
"""Spans per CPU-second, and per second."""


def requests(count: int) -> list[bytes]:
    spans = interleaved_spans()
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": "support"}}]}
    groups = (
        {"resource": resource, "scope_spans": [{"spans": list(islice(spans, REQUEST_SPANS))}]}
        for _ in range(count)
    )
    return [TracesData(resource_spans=[group]).SerializeToString() for group in groups]


def cpu_seconds(pid: int) -> float:
    """Of a process and all beneath it, ended ones included."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = [
            child
            for file in Path(f"/proc/{pid}/task").glob("*/children")
            for child in file.read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(
        cpu_seconds(int(child)) for child in children
    )


def measure(pid: int, http: httpx.Client, bodies: list[bytes], stored: Callable[[], int]) -> Rates:
    """One request for each sender warms the server up, and is not counted."""

    def send(body: bytes) -> None:
        http.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()

    with ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(send, bodies[:SENDERS]))
        before, began = cpu_seconds(pid), time.perf_counter()
        list(senders.map(send, bodies[SENDERS:]))
        cpu, wall = cpu_seconds(pid) - before, time.perf_counter() - began
    # Both answer only once the spans are stored, so none may be missing now.
    assert stored() == len(bodies) * REQUEST_SPANS
    spans = (len(bodies) - SENDERS) * REQUEST_SPANS
    return spans / cpu, spans / wall


def stored_spans(server: Server) -> int:
    return int(server.sql("SELECT count() AS n FROM agent_spans")[0]["n"])


def span_bytes(server: Server) -> float:
    """Every file of the data folder, as the server leaves them: no merge is forced."""
    spans = stored_spans(server)
    time.sleep(5)  # Parts that have been merged stay on disk for a few seconds.
    server.kill()
    return sum(path.stat().st_size for path in server.settings.data.rglob("*") if path.is_file()) / spans


def ours(folder: Path, bodies: list[bytes]) -> tuple[Rates, float]:
    with Server(folder) as server:
        return measure(server.pid, server.http, bodies, lambda: stored_spans(server)), span_bytes(server)


def sdk_span_bytes(folder: Path) -> float:
    """The SDK records a span as two events, its start and its end."""
    lines = map(orjson.dumps, traffic(SDK_EVENTS))
    with Server(folder) as server:
        while body := b"\n".join(islice(lines, REQUEST_EVENTS)):
            assert not server.http.post("/v1/events", content=body).raise_for_status().json()["rejected"]
        return span_bytes(server)


@contextmanager
def mlflow_server(database: Path) -> Iterator[tuple[int, httpx.Client]]:
    [port] = free_ports(1)
    command = [MLFLOW / "bin/mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{database}"]
    # Its background job runners store no spans, so their CPU time is not held against it.
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    log = database.with_suffix(".log")
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, env=os.environ | quiet, cwd=log.parent, stdout=file, stderr=file, start_new_session=True
        )
    try:
        with httpx.Client(
            base_url=f"http://{HOST}:{port}",
            headers={"x-mlflow-experiment-id": "0"},
            timeout=120,
            trust_env=False,
        ) as http:
            deadline = time.monotonic() + 180
            while not _answers(http):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"MLflow did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.25)
            yield process.pid, http
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


def theirs(database: Path, bodies: list[bytes]) -> Rates:
    with mlflow_server(database) as (pid, http), closing(sqlite3.connect(database)) as tables:
        return measure(pid, http, bodies, lambda: tables.execute("SELECT count(*) FROM spans").fetchone()[0])


def compare() -> None:
    bodies = requests(SENDERS + OUR_REQUESTS)
    with tempfile.TemporaryDirectory() as folder:
        peer = theirs(Path(folder, "mlflow.db"), bodies[: SENDERS + THEIR_REQUESTS])
        own, otlp_bytes = ours(Path(folder, "otlp"), bodies)
        sdk_bytes = sdk_span_bytes(Path(folder, "sdk"))
    version = next(MLFLOW.glob("lib/*/site-packages/mlflow-*.dist-info")).stem
    size = len(bodies[0]) // REQUEST_SPANS
    print(f"{SENDERS} senders, {REQUEST_SPANS} spans a request, {size:,} bytes a span")
    print(f"{'':24}{'Hushtrace':>12}{version:>16}{'ratio':>8}")
    for unit, rate, their_rate in zip(["spans per CPU-second", "spans per second"], own, peer, strict=True):
        print(f"{unit:24}{rate:12,.0f}{their_rate:16,.0f}{rate / their_rate:8.1f}")
    print(f"\n{'bytes a span on disk':24}{'Hushtrace':>12}{'Phoenix, quoted':>16}{'ratio':>8}")
    for source, taken in ("from OTLP", otlp_bytes), ("from the SDK", sdk_bytes):
        print(f"{source:24}{taken:12.0f}{PHOENIX_BYTES:16,}{PHOENIX_BYTES / taken:8.1f}")


def main() -> None:
    if not (MLFLOW / "bin/mlflow").exists():
        subprocess.run([sys.executable, "-m", "venv", MLFLOW], check=True)
        subprocess.run([MLFLOW / "bin/pip", "install", "--quiet", "mlflow"], check=True)
    inside = 'ip link set lo up && exec "$0" -c "from benchmarks.otlp import compare; compare()"'
    subprocess.run(["unshare", "--map-root-user", "--net", "sh", "-c", inside, sys.executable], check=True)


if __name__ == "__main__":
    main()
