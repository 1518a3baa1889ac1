"""The OTLP receiver, over HTTP and gRPC."""

import base64
import gzip
import json
import os
import secrets
import socket
import time
import zlib

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from hushtrace.cli.otlp import protobuf
from hushtrace.schemas.settings import ConfigurationError
from hushtrace.server import run
from hushtrace.server.bodies import OTLP_BYTES
from hushtrace.server.otlp import binary, text
from hushtrace.server.otlp.spans import MAX_DEPTH, MAX_SPANS
from tests.server.calls import bearer, run_ids, unique
from tests.services.clickhouse import ClickHouseServer
from tests.services.process import HOST, free_ports
from tests.services.server import TOKEN, Server

PROTOBUF, JSON = "application/x-protobuf", "application/json"
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.usage.input_tokens": 812,
    "gen_ai.usage.output_tokens": 164,
}
ENCODERS = {PROTOBUF: protobuf, JSON: lambda request: json.dumps(request).encode()}
either_encoding = pytest.mark.parametrize("media", ENCODERS)


def with_grpc(folder, **settings):
    server = Server(folder, **settings)
    [port] = free_ports(1)
    server.command += ["--grpc-port", str(port)]
    server.grpc = f"{HOST}:{port}"
    return server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with with_grpc(tmp_path_factory.mktemp("receiver")) as server:
        yield server


def span(extra=None, **fields):
    values = {k: {"intValue" if type(v) is int else "stringValue": v} for k, v in CHAT.items()} | (
        extra or {}
    )
    now = time.time_ns()
    return {
        "traceId": secrets.token_hex(16),
        "spanId": secrets.token_hex(8),
        "name": "chat",
        "startTimeUnixNano": str(now - 10**9),
        "endTimeUnixNano": now,
        "attributes": [{"key": key, "value": value} for key, value in values.items()],
    } | fields


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def post(server, body, media=PROTOBUF, path="/v1/traces", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.http.post(path, content=body, headers={"Content-Type": media} | headers)


def call(server, body, service="trace.v1.TraceService", token=TOKEN, **options):
    metadata = [("authorization", f"Bearer {token}"), *options.pop("metadata", ())]
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
        return export(body, timeout=60, metadata=metadata, **options)


def refusal(*arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value


def tokens(server, given):
    return server.get(f"runs/{given['traceId'].lower()}")["input_tokens"]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_stock_exporter_fills_the_tenant_of_its_token(server, transport):
    tenant = unique("stock")
    headers = {"authorization": f"Bearer {server.token('ingest', tenant=tenant)['token']}"}
    if transport == "http":
        exporter = HttpExporter(f"{server.url}/v1/traces", headers=headers, compression=Compression.Gzip)
    else:
        exporter = GrpcExporter(server.grpc, True, headers=headers, compression=grpc.Compression.Gzip)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")
    with tracer.start_as_current_span("support", attributes={"user.id": "user-17"}):
        tracer.start_span("chat", attributes=CHAT).end()
    provider.shutdown()
    [found] = server.get("runs", tenant=tenant, subject="user-17")
    assert (found["model_calls"], found["input_tokens"], found["output_tokens"]) == (1, 812, 164)


@either_encoding
@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_chunked_body_is_stored_and_answered_in_kind(server, media, encoding, pack):
    given = span()
    body = pack(ENCODERS[media](request(given)))
    reply = post(
        server, iter([body[:9], body[9:]]), f"{media.title()}; charset=utf-8", Content_Encoding=encoding
    )
    assert (reply.status_code, reply.headers["content-type"]) == (200, media)
    assert reply.content == (b"{}" if media == JSON else b"")
    assert tokens(server, given) == 812
    assert post(server, body[:-5], media, Content_Encoding=encoding).status_code == 400


def test_json_ids_have_either_case_and_unknown_fields_are_ignored(server):
    given = span(
        {"gen_ai.usage.input_tokens": {"intValue": "900"}}, kind=3, status={"code": 2}, later={"a": 1}
    )
    given |= {"traceId": given["traceId"].upper(), "parentSpanId": "0" * 16, "events": None}
    assert post(server, json.dumps(request(given) | {"later": []}), JSON).json() == {}
    found = server.get(f"runs/{given['traceId'].lower()}")
    assert (found["input_tokens"], found["status"]) == (900, "error")


def test_both_encodings_read_every_kind_of_value_alike():
    values = [{"stringValue": ""}, {"intValue": "0"}, {"doubleValue": 0.5}, {"boolValue": False}, {}]
    pairs = [
        {"key": "é", "value": {"bytesValue": "+/8="}},
        {"key": "list", "value": {"arrayValue": {"values": values}}},
    ]
    given = request(span({"map": {"kvlistValue": {"values": pairs}}}, flags=0x301, events=[{"name": "seen"}]))
    [read] = binary.spans(protobuf(given))
    assert [read] == list(text.spans(json.dumps(given).encode()))
    assert read.attributes["map"] == {"é": b"\xfb\xff", "list": ["", 0, 0.5, False, None]}
    assert (read.remote_parent, read.events) == (True, [("seen", {})])


@either_encoding
def test_invalid_spans_are_counted_and_cost_no_neighbour(server, media):
    good, backwards = span(), span(endTimeUnixNano=5)
    bad = [
        span(traceId="0" * 32),
        span(spanId="5ec2e7"),
        span(parentSpanId="5ec2e7"),
        span(startTimeUnixNano=0),
    ]
    before = server.sql("SELECT count() AS n FROM dead_letters")[0]["n"]
    reply = post(server, ENCODERS[media](request(bad[0], good, *bad[1:], backwards)), media)
    if media == JSON:
        rejected, why = reply.json()["partialSuccess"].values()
    else:
        partial = ExportTraceServiceResponse.FromString(reply.content).partial_success
        rejected, why = partial.rejected_spans, partial.error_message
    assert (reply.status_code, int(rejected)) == (200, 4)
    assert "span 1: trace_id" in why and "span 5: start_time" in why
    assert tokens(server, good) == tokens(server, backwards) == 812
    letters = server.sql("SELECT * FROM dead_letters")
    assert len(letters) == before + 4
    assert "5ec2e7" not in why + str(letters)


@pytest.mark.parametrize(
    ("media", "broken"), [(PROTOBUF, b"ab\xed\xa0\xbd\xff"), (JSON, b"ab\xff\xfe"), (JSON, rb"\ud83d")]
)
def test_text_that_is_not_unicode_loses_no_span(server, media, broken):
    odd = {"stringValue": "ZZZZZZ"}
    given = span({"user.id": odd, "gen_ai.response.model": odd, "ZZZZZZ": odd}, name="ZZZZZZ")
    assert post(server, ENCODERS[media](request(given)).replace(b"ZZZZZZ", broken), media).status_code == 200
    assert tokens(server, given) == 812


def test_a_value_nested_past_the_limit_loses_no_span(server):
    given = span({"deep": "DEEP"})
    deep = '{"arrayValue":{"values":[' * 4 * MAX_DEPTH + "]}}" * 4 * MAX_DEPTH
    assert post(server, json.dumps(request(given)).replace('"DEEP"', deep), JSON).json() == {}
    assert tokens(server, given) == 812

    given = span()
    message = TracesData.FromString(protobuf(request(given)))
    value = message.resource_spans[0].scope_spans[0].spans[0].attributes.add(key="deep").value
    for _ in range(4 * MAX_DEPTH):
        value = value.array_value.values.add()
    assert post(server, message.SerializeToString()).content == b""
    assert tokens(server, given) == 812


@pytest.mark.parametrize("way", [*ENCODERS, "grpc"])
def test_a_20_mb_image_loses_no_span(server, way):
    image = "data:image/png;base64," + base64.b64encode(os.urandom(15 << 20)).decode()
    given = span({"gen_ai.input.messages": {"stringValue": json.dumps([{"content": image}])}})
    if way == "grpc":
        call(server, protobuf(request(given)))
    else:
        post(server, ENCODERS[way](request(given)), way).raise_for_status()
    assert tokens(server, given) == 812


@pytest.mark.parametrize(
    "body", [b"secret", b'["secret"]', b'{"resourceSpans": {"secret": 1}}', b"[" * 100_000], ids=range(4)
)
@either_encoding
def test_an_unreadable_body_gets_a_status_that_quotes_nothing(server, media, body):
    reply = post(server, body, media)
    status = Status(**reply.json()) if media == JSON else Status.FromString(reply.content)
    assert (reply.status_code, reply.headers["content-type"], status.code) == (400, media, 3)
    assert status.message.startswith("The body") and "secret" not in status.message


def test_a_request_past_a_limit_or_of_another_type_is_refused(server):
    assert post(server, gzip.compress(bytes(OTLP_BYTES + 1), 1), Content_Encoding="gzip").status_code == 413
    assert post(server, json.dumps(request(*[{}] * (MAX_SPANS + 1))), JSON).status_code == 413
    assert "Content-Type" in Status.FromString(post(server, b"", "text/plain").content).message
    too_big = refusal(server, bytes(OTLP_BYTES + 1), compression=grpc.Compression.Gzip)
    assert too_big.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INVALID_ARGUMENT)


def test_langfuse_sends_the_token_as_its_secret_key(server):
    def send(secret):
        basic = base64.b64encode(f"pk-lf-any:{secret}".encode()).decode()
        return post(
            server,
            protobuf(request(given)),
            path="/api/public/otel/v1/traces",
            Authorization=f"Basic {basic}",
        )

    given = span()
    assert (send("wrong").status_code, send(TOKEN).status_code) == (401, 200)
    assert tokens(server, given) == 812
    assert post(server, b"", Authorization="Basic a").status_code == 401


def test_logs_and_metrics_are_accepted_and_discarded(server):
    given = span()
    body = protobuf(request(given))
    for signal in ("logs", "metrics"):
        assert post(server, body, path=f"/v1/{signal}").status_code == 200
        assert call(server, body, f"{signal}.v1.{signal.title()}Service") == b""
    assert given["traceId"] not in run_ids(server)


def test_grpc_keeps_the_rules_of_tokens_and_tenants(server):
    tenant, given = unique("grpc"), span()
    body, named = protobuf(request(given)), [("x-hushtrace-tenant", tenant)]
    bound = server.token("ingest", tenant=unique("other"))
    assert refusal(server, body, token="wrong").code() == grpc.StatusCode.UNAUTHENTICATED
    assert (
        refusal(server, body, token=server.token("viewer")["token"]).code()
        == grpc.StatusCode.PERMISSION_DENIED
    )
    assert (
        refusal(server, body, token=bound["token"], metadata=named).code()
        == grpc.StatusCode.PERMISSION_DENIED
    )
    assert post(server, body, X_Hushtrace_Tenant=tenant, **bearer(bound)).status_code == 403
    assert refusal(server, b"secret").code() == grpc.StatusCode.INVALID_ARGUMENT
    assert given["traceId"] not in run_ids(server)
    assert call(server, b"") == call(server, body, metadata=named) == b""
    assert run_ids(server, tenant=tenant) == {given["traceId"]}


def test_exporters_are_told_to_retry_while_the_store_is_down(tmp_path):
    body = protobuf(request(span()))
    with ClickHouseServer(tmp_path) as store, with_grpc(tmp_path / "server", clickhouse=store.url) as server:
        store.kill()
        reply, failed = post(server, body), refusal(server, body)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert failed.code() == grpc.StatusCode.UNAVAILABLE
    [detail] = Status.FromString(dict(failed.trailing_metadata())["grpc-status-details-bin"]).details
    assert RetryInfo.FromString(detail.value).retry_delay.seconds == 1


def test_grpc_takes_its_usual_port_only_if_http_does_and_it_is_free(monkeypatch):
    with socket.create_server((HOST, 0)) as http, socket.create_server((HOST, 0)) as other:
        port = other.getsockname()[1]
        monkeypatch.setattr(run, "GRPC_PORT", port)
        monkeypatch.setattr(run, "HTTP_PORT", http.getsockname()[1])
        assert run._grpc_address(http, None) is None
        with pytest.raises(ConfigurationError, match="--grpc-port"):
            run._grpc_address(http, port)
        other.close()
        assert (run._grpc_address(http, None), run._grpc_address(http, 0)) == (f"{HOST}:{port}", None)
        monkeypatch.setattr(run, "HTTP_PORT", 1)
        assert run._grpc_address(http, None) is None
