import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from hushtrace.producers import CapturingProducer, ConfigurationError, Producer
from hushtrace.producers.otel import HushtraceSpanProcessor
from hushtrace.schemas import records

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.response.finish_reasons": ["stop"],
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 10,
    "gen_ai.input.messages": "a private question",
}


def traced(producer=None, **options):
    provider = TracerProvider(resource=Resource({"service.version": "1.4"}), shutdown_on_exit=False)
    provider.add_span_processor(HushtraceSpanProcessor(producer, **options))
    return provider, provider.get_tracer("test")


def agent(tracer):
    with tracer.start_as_current_span("support", attributes={"user.id": "private-user"}):
        tracer.start_span("chat", attributes=CHAT).end()
        tool = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": "private"}
        with pytest.raises(KeyError), tracer.start_as_current_span("tool", attributes=tool):
            raise KeyError("a private reason")


def test_content_never_leaves_the_process():
    producer = CapturingProducer()
    agent(traced(producer)[1])

    model, tool, run = producer.events()
    assert (model["stop_reason"], tool["error_code"], run["name"]) == ("stop", "KeyError", "support")
    assert model["parent_span_id"] == run["span_id"] and run["release"] == "1.4"
    assert b"private" not in b"".join(producer.lines())


def test_variables_alone_deliver_a_run_by_shutdown(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    provider, tracer = traced(tenant="span-processor")
    agent(tracer)
    provider.shutdown()

    [run] = server.get("runs", tenant="span-processor", subject="private-user")
    assert (run["model_calls"], run["failed_tool_calls"], run["input_tokens"]) == (1, 1, 100)


def test_a_span_with_a_remote_parent_ends_a_run():
    producer = CapturingProducer()
    caller = trace.NonRecordingSpan(trace.SpanContext(7, 9, True, trace.TraceFlags(1)))
    traced(producer)[1].start_span("serve", trace.set_span_in_context(caller)).end()
    assert [event["run_id"] for event in producer.events("run_finished")] == [f"{7:032x}"]


def test_a_given_producer_outlives_the_provider():
    producer = CapturingProducer()
    traced(producer)[0].shutdown()
    with producer.run("later"):
        pass
    assert producer.events("run_finished")


class Stalled:
    def __init__(self):
        self.opened, self.sent, self.tracer = threading.Event(), b"", None

    def send(self, record):
        self.opened.wait(30)
        self.tracer.start_span("POST").end()
        self.sent += records.unpack(record)
        return 0

    def close(self):
        self.opened.set()


def test_a_full_buffer_drops_and_reports_and_deliveries_are_not_traced():
    transport = Stalled()
    producer = Producer(key="k" * 32, buffer_bytes=64 << 10, transport=lambda: transport)
    provider, transport.tracer = traced(producer)
    for _ in range(2000):
        transport.tracer.start_span("chat", attributes=CHAT).end()
    transport.opened.set()

    assert not provider.force_flush()
    producer.close()
    stats = producer.stats()
    assert stats.recorded == 4000 and stats.dropped_usage > 0
    assert b"events_dropped" in transport.sent and b"POST" not in transport.sent


def test_a_missing_key_fails_at_construction():
    with pytest.raises(ConfigurationError, match="HUSHTRACE_KEY"):
        HushtraceSpanProcessor()


def test_the_mapping_needs_neither_opentelemetry_nor_the_price_list():
    code = "import sys, hushtrace.producers.otel.mapping; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"opentelemetry", "genai_prices"} & set(loaded)
