"""The server as a process: start-up, the hosted worker and shutdown."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import closing
from types import FrameType

import uvicorn

from hushtrace.processors.metrics import WorkerMetrics
from hushtrace.processors.pipeline import Pipeline, tune_collector
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.server.app import create_app
from hushtrace.server.services import Services
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store
from hushtrace.sinks.vault import prepare_vault

DRAIN_SECONDS = 10
HTTP_PORT, GRPC_PORT = 4318, 4317
log = logging.getLogger(__name__)
Ready = Callable[[str], None]


class _Http(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn, do not raise the signal again: the worker and the store have yet to close."""
        self.force_exit, self.should_exit = self.should_exit, True


def serve(
    settings: Settings,
    host: str = "127.0.0.1",
    port: int = HTTP_PORT,
    ready: Ready | None = None,
    grpc_port: int | None = None,
) -> None:
    """Serve until SIGTERM or Ctrl-C. Port 0 picks a free one.

    `grpc_port` 0 turns gRPC off. Without one, gRPC takes its usual port if HTTP has its own and it is free.
    `ready` gets the URL, in a thread of its own, so it may call the server; if it raises, so does this.
    A failed start raises `ConfigurationError`, `StoreUnavailable` or `KafkaUnavailable`.
    """
    settings = _with_secrets(settings)
    prepare_vault(settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with _listen(host, port) as listener, closing(Store.open(settings)) as store:
        grpc_address = _grpc_address(listener, grpc_port)
        pipeline = Pipeline(store, settings)
        tune_collector()
        if not settings.kafka:
            pipeline.recover()
        app = create_app(settings, store, pipeline)
        # No access log: a query string can name a subject.
        config = uvicorn.Config(
            app,
            access_log=False,
            log_config=None,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        asyncio.run(_run(_Http(config), listener, grpc_address, app.state.services, ready))


def _with_secrets(settings: Settings) -> Settings:
    if not (settings.kafka or settings.clickhouse):
        return settings.with_secrets()
    if not (settings.token and settings.key):
        raise ConfigurationError(
            "With Kafka or a ClickHouse server, set HUSHTRACE_TOKEN and HUSHTRACE_KEY: every process must "
            "share them, so `serve` does not make its own (`openssl rand -hex 32` makes one)"
        )
    return settings


def _listen(host: str, port: int, option: str = "--port") -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0]
        raise ConfigurationError(
            f"Cannot listen on {host}:{port} ({cause}); choose another with {option} or --host"
        ) from None
    # asyncio sets this only on sockets that it made, and without it a reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return "http://" + _address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def _grpc_address(listener: socket.socket, asked: int | None) -> str | None:
    host, http_port = listener.getsockname()[:2]
    port = GRPC_PORT if asked is None and http_port == HTTP_PORT else asked
    if not port:
        return None
    try:
        # gRPC does not say why a port cannot be had, and cannot take over a socket.
        _listen(host, port, "--grpc-port").close()
    except ConfigurationError as error:
        if asked:
            raise
        log.warning("OTLP over gRPC is off. %s", error)
        return None
    return _address(host, port)


async def _run(
    http: _Http, listener: socket.socket, grpc_address: str | None, services: Services, ready: Ready | None
) -> None:
    settings = services.settings
    if settings.kafka:
        await topics.ensure_topic(settings)
    if grpc_address:
        from hushtrace.server.otlp import rpc

        await services.transports.enter_async_context(rpc.serving(services, grpc_address, DRAIN_SECONDS))
    helpers = [asyncio.create_task(_announce(http, _url(listener), ready))]
    if settings.kafka and not settings.clickhouse:
        helpers.append(asyncio.create_task(_host_worker(services)))
    serving = asyncio.create_task(http.serve([listener]))
    # A helper ends only by failing, and then takes the server with it.
    ended, _ = await asyncio.wait([serving, *helpers], return_when=asyncio.FIRST_COMPLETED)
    http.should_exit = True
    await serving
    for helper in helpers:
        helper.cancel()
    await asyncio.gather(*helpers, return_exceptions=True)
    for task in ended:
        task.result()


async def _announce(http: _Http, url: str, ready: Ready | None) -> None:
    while not http.started:
        await asyncio.sleep(0.01)
    if ready:
        await asyncio.to_thread(ready, url)
    await asyncio.Event().wait()


async def _host_worker(services: Services) -> None:
    """chDB belongs to one process, so with Kafka the worker runs here."""
    # Faust is slow to import, and no other mode needs it.
    from hushtrace.processors import worker

    try:
        await worker.run_worker(
            services.settings, services.pipeline, WorkerMetrics(services.metrics.registry)
        )
    finally:
        worker.exit_within(worker.CLOSE_SECONDS)
