"""Who may send spans, and how they become durable events. HTTP and gRPC both come through here."""

import base64
import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from fastapi import Header, HTTPException
from fastapi.security import HTTPAuthorizationCredentials
from google.rpc.code_pb2 import Code
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from hushtrace.privacy.keys import TenantKey
from hushtrace.processors.batch import Batch, Refusal
from hushtrace.queries import export
from hushtrace.schemas import records
from hushtrace.schemas.records import Refused
from hushtrace.server import bodies, failures
from hushtrace.server.access import WRITERS, Allow
from hushtrace.server.directory import Tenant, Token
from hushtrace.server.otlp.exported import restored
from hushtrace.server.otlp.spans import MAX_SPANS, Decoded, Malformed
from hushtrace.server.services import Server, Services

_LISTED_REASONS = 5
_TURN_SPANS = 256
# Exporters retry UNAVAILABLE. They retry RESOURCE_EXHAUSTED too, or not, as their authors read the rules.
_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    429: "UNAVAILABLE",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class _AllowExporter(Allow):
    """Also takes the token as the password of Basic authentication, which is how Langfuse's SDK sends it."""

    async def __call__(self, server: Server, authorization: Annotated[str, Header()] = "") -> Token:  # type: ignore[override]
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() == "basic":
            try:
                secret = base64.b64decode(secret).decode().partition(":")[2]
            except ValueError:
                secret = ""
        usable = secret and scheme.lower() in ("basic", "bearer")
        given = HTTPAuthorizationCredentials(scheme=scheme, credentials=secret.strip()) if usable else None
        return await super().__call__(server, given)


exporter = _AllowExporter(*WRITERS)


def status(failure: HTTPException) -> Status:
    """A failure as OTLP reports it."""
    return Status(
        code=Code.Value(_CODES.get(failure.status_code, "INVALID_ARGUMENT")), message=failure.detail
    )


async def receive(
    server: Services, spans: Iterable[Decoded], tenant: Tenant | None
) -> ExportTraceServiceResponse:
    """Return once the usable spans are durable. `spans` is read off the event loop."""
    key = server.keyring.by_hash(tenant.hash) if tenant else server.keyring.tenant()
    try:
        batch = await server.budget.decode(lambda: _admit(server, spans, key))
    except Malformed as malformed:
        raise HTTPException(400, str(malformed)) from None
    await server.deliver(batch, tenant)
    reply = ExportTraceServiceResponse()
    if batch.refusals:
        reasons = (f"span {r.line}: {Refused(r.reason, r.field)}" for r in batch.refusals[:_LISTED_REASONS])
        reply.partial_success.rejected_spans = len(batch.refusals)
        reply.partial_success.error_message = "; ".join(reasons)
    return reply


def _admit(server: Services, spans: Iterable[Decoded], key: TenantKey) -> Batch:
    """The spans' events, and one refusal for each refused span, whose place in the request is its `line`."""
    source, now = f"otlp/{secrets.token_hex(12)}", datetime.now(UTC)
    lines: list[bytes] = []
    places: list[int] = []
    refused: dict[int, Refusal] = {}
    for place, span in enumerate(_read_ahead(spans), 1):
        if place > MAX_SPANS:
            raise bodies.too_large(f"{MAX_SPANS:,} spans")
        mapped = _mapped(server, span, key)
        if isinstance(mapped, Refused):
            refused[place] = Refusal(now, source, place, mapped.field, mapped.reason)
        else:
            lines += mapped
            places += [place] * len(mapped)
    batch = server.pipeline.intake.lines(b"\n".join(lines), source, key.tenant_hash)
    for refusal in batch.refusals:
        place = places[refusal.line - 1]
        refused.setdefault(place, refusal._replace(line=place))
    return Batch(batch.table, sorted(refused.values(), key=lambda refusal: refusal.line))


def _read_ahead(spans: Iterable[Decoded]) -> Iterator[Decoded]:
    """Decoding and mapping by turns of many spans costs a sixth less: each stays in the CPU's cache."""
    unread = iter(spans)
    while some := list(islice(unread, _TURN_SPANS)):
        yield from some


def _mapped(server: Services, span: Decoded, key: TenantKey) -> list[bytes] | Refused:
    if isinstance(span, Refused):
        return span
    try:
        events = server.mapper.events(span, server.keyring.for_run(key.tenant_hash, span.trace_id))
        if span.scope == export.SCOPE:
            events = [restored(event, span) for event in events]
        return [records.dumps(event) for event in events]
    except Exception as error:
        # Exporters do not retry a 500, so a fault that one span trips would lose all the others.
        return Refused(failures.describe(error).detail)
