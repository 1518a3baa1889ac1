"""What a worker tells Prometheus. No label holds a tenant, an id or any other text of a producer's."""

import errno
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import AF_INET, AF_INET6

import pyarrow.compute as pc
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, generate_latest

from hushtrace.processors.batch import Batch
from hushtrace.schemas.settings import ConfigurationError
from hushtrace.sinks.topics import Position

DEFAULT_PORTS = range(9464, 9496)


class WorkerMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.store_problem: str | None = None
        self.kafka_problem: str | None = "The worker has not joined its consumer group yet"

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"hushtrace_worker_{name}", meaning, registry=registry)

        self._events = counter("events", "Events written, repeated ones included")
        self._redelivered = counter("redelivered_events", "Events that were stored already")
        self._dropped = counter("producer_dropped_events", "Events that producers report as dropped")
        self._dead_letters = counter("dead_letters", "Records and lines refused")
        self.store_failures = counter("store_failures", "Writes that failed and were tried again")
        self._lag = Gauge(
            "hushtrace_worker_lag_records", "The group's backlog in Kafka", ["partition"], registry=registry
        )
        healthy = Gauge("hushtrace_worker_healthy", "1 if in its group and able to write", registry=registry)
        healthy.set_function(lambda: self.problem is None)

    @property
    def problem(self) -> str | None:
        return self.store_problem or self.kafka_problem

    def stored(self, batch: Batch, redelivered: int) -> None:
        self._events.inc(len(batch))
        self._redelivered.inc(redelivered)
        self._dead_letters.inc(len(batch.refusals))
        if "dropped_events" in batch.table.column_names:
            self._dropped.inc(pc.sum(batch.table["dropped_events"], min_count=0).as_py())

    def show_lag(self, positions: Iterable[Position]) -> None:
        for position in positions:
            self._lag.labels(position.partition).set(position.lag)

    def hide_lag(self) -> None:
        """An unknown lag is absent, not zero or stale."""
        self._lag.clear()


class _Endpoint(ThreadingHTTPServer):
    def __init__(self, metrics: WorkerMetrics, host: str, port: int) -> None:
        self.metrics, self.address_family = metrics, AF_INET6 if ":" in host else AF_INET
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Endpoint
    timeout = 10

    def do_GET(self) -> None:
        metrics = self.server.metrics
        match self.path.partition("?")[0], metrics.problem:
            case "/metrics", _:
                self._reply(200, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
            case "/healthz", problem:
                self._reply(503 if problem else 200, f"{problem or 'ok'}\n".encode())
            case _:
                self._reply(404, b"A worker serves /metrics and /healthz\n")

    def _reply(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not worth a line each."""


def _listen(metrics: WorkerMetrics, host: str, port: int | None) -> _Endpoint:
    for candidate in [*DEFAULT_PORTS, 0] if port is None else [port]:
        try:
            return _Endpoint(metrics, host, candidate)
        except OSError as error:
            failure = error
            if error.errno != errno.EADDRINUSE:
                break
    raise ConfigurationError(
        f"Cannot listen on {host}:{candidate} ({failure.strerror}); choose another with --port or --host"
    )


@contextmanager
def endpoint(metrics: WorkerMetrics, host: str, port: int | None) -> Iterator[str]:
    """Serve `/metrics` and `/healthz` from a thread, and yield the URL. No port means the first free one."""
    with _listen(metrics, host, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="metrics", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()
