"""OTLP spans per CPU-second until queryable: the embedded server beside MLflow's tracing server.

Linux only. Both run in a network namespace that has only loopback. MLflow is installed, on first use, in a
virtual environment of its own in the user's cache folder.
"""

import json
import os
import random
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
from typing import Any

import httpx
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData
from platformdirs import user_cache_path

from tests.services.process import HOST, free_ports
from tests.services.server import Server

SENDERS, REQUEST_SPANS = 8, 500
OUR_REQUESTS, THEIR_REQUESTS = 160, 24
"""MLflow gets fewer so that each is busy for about as long."""
MLFLOW = user_cache_path("hushtrace") / "mlflow"
PROTOBUF = {"Content-Type": "application/x-protobuf"}
_WORDS = ("invoice", "refund", "the", "order", "was", "charged", "twice", "please", "check", "account")


def agent_spans(chance: random.Random) -> Iterator[Span]:
    """Runs of three model calls and two tool calls, with their content, children first."""

    def words(count: int) -> str:
        return " ".join(chance.choices(_WORDS, k=count))

    def messages(count: int) -> str:
        return json.dumps([{"role": "user", "parts": [{"type": "text", "content": words(40)}]}] * count)

    def chat(turn: int) -> dict[str, Any]:
        return {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
            "gen_ai.response.id": f"resp_{chance.randbytes(16).hex()}",
            "gen_ai.usage.input_tokens": chance.randrange(600, 4000),
            "gen_ai.usage.output_tokens": chance.randrange(20, 400),
            "gen_ai.usage.cache_read.input_tokens": 512,
            "gen_ai.system_instructions": words(60),
            "gen_ai.input.messages": messages(2 * turn + 1),
            "gen_ai.output.messages": messages(1),
            "server.address": "api.openai.com",
        }

    def tool(name: str) -> dict[str, Any]:
        return {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": f"call_{chance.randbytes(12).hex()}",
            "gen_ai.tool.call.arguments": json.dumps({"account": chance.randrange(10**6), "query": words(5)}),
            "gen_ai.tool.call.result": json.dumps({"rows": [words(15), words(15)]}),
        }

    while True:
        trace_id, root_id, now = chance.randbytes(16), chance.randbytes(8), time.time_ns() - 10**10
        shared = {"gen_ai.agent.name": "support", "gen_ai.conversation.id": chance.randbytes(16).hex()}
        root = {"user.id": f"user-{chance.randrange(5000)}", "gen_ai.output.messages": messages(6)}
        parts = [("chat", chat(0)), ("execute_tool", tool("find_order")), ("chat", chat(1))]
        parts += [("execute_tool", tool("refund")), ("chat", chat(2)), ("invoke_agent", root)]
        for second, (operation, attributes) in enumerate(parts):
            is_root = attributes is root
            span = Span(
                trace_id=trace_id,
                span_id=root_id if is_root else chance.randbytes(8),
                parent_span_id=b"" if is_root else root_id,
                name=operation,
                start_time_unix_nano=now + (0 if is_root else second * 10**9),
                end_time_unix_nano=now + (second + 1) * 10**9,
            )
            for key, value in {"gen_ai.operation.name": operation, **shared, **attributes}.items():
                span.attributes.add(
                    key=key, value={"int_value" if type(value) is int else "string_value": value}
                )
            yield span


def requests(count: int) -> list[bytes]:
    spans = agent_spans(random.Random(1))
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


def measure(pid: int, http: httpx.Client, bodies: list[bytes], stored: Callable[[], int]) -> float:
    """One request for each sender warms the server up, and is not counted."""

    def send(body: bytes) -> None:
        http.post("/v1/traces", content=body, headers=PROTOBUF).raise_for_status()

    with ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(send, bodies[:SENDERS]))
        before = cpu_seconds(pid)
        list(senders.map(send, bodies[SENDERS:]))
        spent = cpu_seconds(pid) - before
    # Both answer only once the spans are stored, so none may be missing now.
    assert stored() == len(bodies) * REQUEST_SPANS
    return (len(bodies) - SENDERS) * REQUEST_SPANS / spent


def ours(folder: Path, bodies: list[bytes]) -> float:
    with Server(folder) as server:
        return measure(
            server.pid,
            server.http,
            bodies,
            lambda: server.sql("SELECT count() AS n FROM agent_spans")[0]["n"],
        )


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


def theirs(database: Path, bodies: list[bytes]) -> float:
    with mlflow_server(database) as (pid, http), closing(sqlite3.connect(database)) as tables:
        return measure(pid, http, bodies, lambda: tables.execute("SELECT count(*) FROM spans").fetchone()[0])


def compare() -> None:
    bodies = requests(SENDERS + OUR_REQUESTS)
    with tempfile.TemporaryDirectory() as folder:
        peer = theirs(Path(folder, "mlflow.db"), bodies[: SENDERS + THEIR_REQUESTS])
        own = ours(Path(folder, "hushtrace"), bodies)
    version = next(MLFLOW.glob("lib/*/site-packages/mlflow-*.dist-info")).stem
    size = len(bodies[0]) // REQUEST_SPANS
    print(f"{SENDERS} senders, {REQUEST_SPANS} spans a request, {size:,} bytes a span")
    print(f"{'':24}{'Hushtrace':>12}{version:>16}{'ratio':>8}")
    print(f"{'spans per CPU-second':24}{own:12,.0f}{peer:16,.0f}{own / peer:8.1f}")


def main() -> None:
    if not (MLFLOW / "bin/mlflow").exists():
        subprocess.run([sys.executable, "-m", "venv", MLFLOW], check=True)
        subprocess.run([MLFLOW / "bin/pip", "install", "--quiet", "mlflow"], check=True)
    inside = 'ip link set lo up && exec "$0" -c "from benchmarks.otlp import compare; compare()"'
    subprocess.run(["unshare", "--map-root-user", "--net", "sh", "-c", inside, sys.executable], check=True)


if __name__ == "__main__":
    main()
