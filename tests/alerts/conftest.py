import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from tests.server.calls import unique
from tests.services.server import Server

SECRET = "whsec_" + "c2VjcmV0" * 4
NOW = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=6)


@pytest.fixture(scope="package")
def receiver():
    """A webhook on loopback, which answers with `statuses` and then 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            state.got.append(
                SimpleNamespace(path=self.path, headers=self.headers, body=body, **json.loads(body))
            )
            self.send_response(state.statuses.pop(0) if state.statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state = SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}/hook", got=[], statuses=[])
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield state
        http.shutdown()


@pytest.fixture(scope="package")
def server(tmp_path_factory, receiver):
    hook = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_rules": "alert,loop"}
    with Server(tmp_path_factory.mktemp("alerts"), **hook) as server:
        yield server


def run(minutes_ago=5, status="ok", seconds=1, tokens=100, usd="0.01", **fields):
    """The events of one run with one model call, which ended so long before `NOW`."""
    end = NOW - timedelta(minutes=minutes_ago)
    shared = {"run_id": unique("run"), "time": end.isoformat()} | fields
    usage = {"usage": {"input_tokens": tokens, "output_tokens": 0, "estimated_cost_usd": usd}}
    return [
        shared | {"event": "run_started", "time": (end - timedelta(seconds=seconds)).isoformat()},
        shared | {"event": "model_call_completed", "model": "own-model"} | (usage if tokens else {}),
        *([shared | {"event": "run_finished", "status": status}] if status else []),
    ]
