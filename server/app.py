"""The HTTP application, and how it fails: with `{detail}`, which holds reasons and never the input."""

import time

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.settings import Settings
from hushtrace.server import bodies, failures, gateway
from hushtrace.server.api import (
    backups,
    diagnosis,
    erasure,
    export,
    health,
    holds,
    judges,
    keys,
    labels,
    managed_exports,
    prices,
    quotas,
    reads,
    reconciliation,
    retention,
    rules,
    scenarios,
    scores,
    tokens,
    tools,
    vault,
    workloads,
)
from hushtrace.server.metrics import Metrics
from hushtrace.server.otlp import http as otlp
from hushtrace.server.services import Services
from hushtrace.server.web import routes as web
from hushtrace.server.web import sign_in
from hushtrace.sinks.store import Store

ROUTERS = (
    gateway.router,
    otlp.router,
    reads.router,
    diagnosis.router,
    export.router,
    vault.router,
    tokens.router,
    backups.router,
    erasure.router,
    holds.router,
    judges.router,
    keys.router,
    managed_exports.router,
    reconciliation.router,
    retention.router,
    quotas.router,
    tools.router,
    rules.router,
    labels.router,
    prices.router,
    workloads.router,
    scores.router,
    scenarios.router,
    health.router,
    sign_in.api,
    web.router,
)
# The framework reads these bodies before it checks the token, so they stay small.
API_BYTES = 256 * 1024


def create_app(settings: Settings, store: Store, pipeline: Pipeline | None = None) -> FastAPI:
    """The application over an open store, which the caller closes."""
    services = Services(settings, store, pipeline or Pipeline(store, settings))
    # The framework's own documentation pages load scripts from a CDN, so they are off.
    app = FastAPI(
        title="Hushtrace", version=health.VERSION, openapi_url=None, lifespan=lambda _: services.running()
    )
    app.state.services = services
    for router in ROUTERS:
        app.include_router(router)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(HTTPException, _failure)
    app.add_middleware(_Boundary, metrics=services.metrics)
    return app


async def _invalid(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    faults = {}
    for fault in error.errors():
        # An unknown field's name is the caller's text, and a broken body has an offset in that place.
        unnamed = fault["type"] in ("extra_forbidden", "json_invalid")
        faults[fault["loc"][0 if unnamed else -1]] = fault["msg"]
    return await _failure(
        request, HTTPException(422, "; ".join(f"{name}: {why}" for name, why in faults.items()))
    )


async def _failure(request: Request, error: Exception) -> Response:
    failure = failures.describe(error)
    if request.scope["path"] in otlp.PATHS:
        return otlp.failure_reply(request, failure)
    from_browser = "text/html" in request.headers.get("accept", "") or "hx-request" in request.headers
    if from_browser and not request.scope["path"].startswith(("/api/", "/v1/")):
        return sign_in.failure_page(request, failure)
    return JSONResponse({"detail": failure.detail}, failure.status_code, failure.headers)


class _Boundary:
    """Around every request: limits its body, turns its failure into a reply, and times it."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()

        async def measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).setdefault("Cache-Control", "no-store")
                route = getattr(scope.get("route"), "name", "unknown")
                self._metrics.requests.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, _limited(scope, receive), measured)
        except Exception as error:
            reply = await _failure(Request(scope), error)
            await reply(scope, receive, measured)


def _limited(scope: Scope, receive: Receive) -> Receive:
    limit = bodies.MAX_BYTES if scope["path"].startswith("/v1/") else API_BYTES
    if scope["path"] in otlp.PATHS:
        limit = bodies.OTLP_BYTES
    elif scope["path"] == erasure.PATH:
        limit = erasure.BODY_BYTES
    declared = int(Headers(scope=scope).get("content-length", 0))
    received = 0

    def check(size: int) -> None:
        if size > limit:
            raise bodies.too_large(f"{limit:,} bytes")

    async def limited() -> Message:
        nonlocal received
        check(declared)
        message = await receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    return limited
