import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest

from hushtrace.producers import CapturingProducer, Producer
from hushtrace.schemas import records
from hushtrace.schemas.parsing import parse

KEY = "k" * 32


@pytest.fixture
def producer():
    """Captures events, and afterwards checks that each one meets the contract in full."""
    with CapturingProducer() as producer:
        yield producer
        assert all(
            parse(line).get("dropped_fields") == orjson.loads(line).get("dropped_fields")
            for line in producer.lines()
        )
        assert producer.stats().dropped == 0


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        backend, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        backend.asked.set()
        backend.open.wait()
        backend.requests.append(self)
        status, headers, reply = 200, {}, {}
        if self.path == "/api/v1/tenants":
            backend.tenants.append(orjson.loads(body))
            status = backend.tenant_status
        elif backend.script:
            status, headers, reply = backend.script.pop(0)
        else:
            lines = records.unpack(body).split(b"\n")
            backend.lines += lines
            reply = {"accepted": len(lines), "rejected": 0, "errors": []}
        content = orjson.dumps(reply)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    """A gateway whose faults can be scripted. It hangs while `open` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.lines, self.tenants, self.requests, self.script = [], [], [], []
        self.tenant_status, self.open = 200, threading.Event()
        self.open.set()
        self.asked = threading.Event()
        self.options = {"url": f"http://127.0.0.1:{self.server_port}", "token": "secret", "key": KEY}

    def producer(self, **options):
        return Producer(**self.options | options)

    def events(self, kind=None):
        return [event for event in map(orjson.loads, self.lines) if kind in (None, event["event"])]

    def handle_error(self, *_):
        """Clients that gave up on a hung request have closed their sockets."""


@pytest.fixture
def backend():
    with Backend() as backend:
        threading.Thread(target=backend.serve_forever, args=[0.01], daemon=True).start()
        yield backend
        backend.open.set()
        backend.shutdown()
