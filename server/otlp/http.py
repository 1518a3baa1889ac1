"""OTLP over HTTP."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message

from hushtrace.server import bodies
from hushtrace.server.directory import Tenant, Token
from hushtrace.server.gateway import named_tenant
from hushtrace.server.otlp import binary, receiver, text
from hushtrace.server.services import Server

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_READERS = {PROTOBUF: binary.spans, "application/protobuf": binary.spans, JSON: text.spans}
_BODY: dict[str, Any] = {"requestBody": {"content": {PROTOBUF: {}, JSON: {}}}}

router = APIRouter(tags=["OTLP"])


async def _tenant(
    caller: Annotated[Token, Depends(receiver.exporter)],
    server: Server,
    x_hushtrace_tenant: Annotated[str, Header()] = "",
) -> Tenant | None:
    return await named_tenant(caller, server, x_hushtrace_tenant)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _reply(request: Request, message: Message, code: int = 200) -> Response:
    if _media_type(request) == JSON:
        return Response(MessageToJson(message, indent=None), code, media_type=JSON)
    return Response(message.SerializeToString(), code, media_type=PROTOBUF)


def failure_reply(request: Request, failure: HTTPException) -> Response:
    # Exporters retry a 503 but not a 408, and a slow upload may well pass the next time.
    reply = _reply(
        request, receiver.status(failure), 503 if failure.status_code == 408 else failure.status_code
    )
    reply.headers.update(failure.headers or {})
    return reply


@router.post("/api/public/otel/v1/traces", openapi_extra=_BODY)
@router.post("/v1/traces", openapi_extra=_BODY)
async def post_traces(
    request: Request, server: Server, tenant: Annotated[Tenant | None, Depends(_tenant)]
) -> Response:
    """Take spans. A 200 means that those not counted as rejected are durable; sending again is safe."""
    if (read := _READERS.get(_media_type(request))) is None:
        raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}")
    async with bodies.decoded(request, server.budget, bodies.OTLP_BYTES) as body:
        return _reply(request, await receiver.receive(server, read(body), tenant))


@router.post("/v1/logs", openapi_extra=_BODY, dependencies=[Depends(_tenant)])
@router.post("/v1/metrics", openapi_extra=_BODY, dependencies=[Depends(_tenant)])
async def discard(request: Request) -> Response:
    """Accept and discard, so that a stock set-up reports no errors."""
    async for _ in request.stream():
        pass
    return _reply(request, Empty())


PATHS = frozenset(getattr(route, "path", "") for route in router.routes)
