"""OTLP over gRPC."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.rpc.code_pb2 import Code
from google.rpc.error_details_pb2 import RetryInfo

from hushtrace.schemas.settings import ConfigurationError
from hushtrace.server import bodies, failures
from hushtrace.server.gateway import named_tenant
from hushtrace.server.otlp import binary, receiver
from hushtrace.server.services import Services

_TRACES = "trace.v1.TraceService"
_SERVICES = (_TRACES, "logs.v1.LogsService", "metrics.v1.MetricsService")
_UPLOADS = 4
"""The library holds a whole message before the budget can count it, so few are read at once."""

_Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def serving(services: Services, address: str, drain_seconds: float) -> AsyncIterator[None]:
    # By default the library shares a port with any other gRPC server, which would get half of the spans.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", bodies.OTLP_BYTES)]
    server = grpc.aio.server(options=options)
    uploads = asyncio.Semaphore(_UPLOADS)
    for name in _SERVICES:
        # A stream of one message looks the same on the wire, and lets the token be checked before it is read.
        handle = partial(_export, services, uploads, name == _TRACES)
        export: Any = grpc.stream_unary_rpc_method_handler(handle)
        service = f"opentelemetry.proto.collector.{name}"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise ConfigurationError(f"Cannot listen on {address}; choose another with --grpc-port") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(drain_seconds)


async def _export(
    server: Services, uploads: asyncio.Semaphore, keep: bool, _: Any, context: _Context
) -> bytes:
    headers: dict[str, Any] = dict(context.invocation_metadata() or ())
    try:
        caller = await receiver.exporter(server, headers.get("authorization", ""))
        tenant = await named_tenant(caller, server, headers.get("x-hushtrace-tenant", ""))
        async with uploads, bodies.upload_deadline():
            body = await context.read()
        if not isinstance(body, bytes):
            raise bodies.too_large(f"{bodies.OTLP_BYTES:,} bytes, as one message")
        if not keep:
            return b""
        with server.budget.share() as take:
            take(len(body))
            reply: bytes = (await receiver.receive(server, binary.spans(body), tenant)).SerializeToString()
            return reply
    except Exception as error:
        status = receiver.status(failures.describe(error))
    if status.code == Code.UNAVAILABLE:
        status.details.add().Pack(RetryInfo(retry_delay={"seconds": 1}))
    details = (("grpc-status-details-bin", status.SerializeToString()),)
    return await context.abort(grpc.StatusCode[Code.Name(status.code)], status.message, details)
