"""A scripted model on loopback, behind OpenAI's Chat Completions and Responses APIs."""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.frameworks.script import ANSWER, BALLOT, DATED_MODEL, PLANTED, SCRIPTS
from tests.services.process import HOST


@dataclass
class Call:
    scenario: str
    status: int = 200
    tools: list = field(default_factory=list)
    input_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0


class ScriptedModel(ThreadingHTTPServer):
    """A context manager. `.calls` logs each request; `.strays` those meant for another service."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.calls, self.strays = [], []
        self._scripts = {scenario: iter(replies) for scenario, replies in SCRIPTS.items()}
        self._both_ballots = threading.Barrier(2, timeout=30)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        if BALLOT in request:
            self._both_ballots.wait()
            call = Call("parallel_requests", 200, ANSWER, 700, 0, 9)
        else:
            scenario = re.search(r"scenario:(\w+)", request)[1]
            reply, n = next(self._scripts[scenario]), len(self.calls)
            failed = isinstance(reply, int)
            call = (
                Call(scenario, reply) if failed else Call(scenario, 200, reply, 1500 + 37 * n, 1024, 20 + n)
            )
        self.calls.append(call)
        return call


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not self.path.startswith("/v1/"):
            return self.do_CONNECT()
        call = self.server.reply_to(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if call.status != 200:
            return self._send(call.status, {"error": {"message": PLANTED["error"], "type": "server_error"}})
        shape = _response if self.path.endswith("/responses") else _completion
        return self._send(200, shape(call))

    def do_CONNECT(self):
        self.server.strays.append(self.path)
        self._send(403, {})

    do_GET = do_CONNECT

    def _send(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "10")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _id(prefix):
    return prefix + uuid.uuid4().hex


def _functions(call):
    return [
        {"name": tool, "arguments": json.dumps({"topic": f"{topic} {PLANTED['argument']}"})}
        for tool, topic in call.tools
    ]


def _usage(call, read, written):
    return {
        f"{read}_tokens": call.input_tokens,
        f"{read}_tokens_details": {"cached_tokens": call.cache_read_tokens, "cache_write_tokens": 0},
        f"{written}_tokens": call.output_tokens,
        f"{written}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": call.input_tokens + call.output_tokens,
    }


def _completion(call):
    tools = [{"id": _id("call_"), "type": "function", "function": function} for function in _functions(call)]
    message = {"role": "assistant"} | ({"tool_calls": tools} if tools else {"content": PLANTED["answer"]})
    return {
        "id": _id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1,
        "model": DATED_MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if tools else "stop"}],
        "usage": _usage(call, "prompt", "completion"),
    }


def _response(call):
    tools = [{"type": "function_call", "call_id": _id("call_"), **function} for function in _functions(call)]
    text = {"type": "output_text", "text": PLANTED["answer"], "annotations": []}
    output = tools or [{"type": "message", "role": "assistant", "content": [text]}]
    return {
        "id": _id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": DATED_MODEL,
        "status": "completed",
        "output": [item | {"id": _id("item_"), "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(call, "input", "output"),
    }
