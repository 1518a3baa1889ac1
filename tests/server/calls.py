import json
import secrets
import time


def unique(word):
    return f"{word}-{secrets.token_hex(4)}"


def event(run_id, **fields):
    usage = {"input_tokens": 812, "output_tokens": 164, "estimated_cost_usd": 0.0019}
    return {"event": "tool_call_completed", "run_id": run_id, "tool": "invoice.list", "usage": usage} | fields


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def bearer(issued):
    return {"Authorization": f"Bearer {issued['token']}"}


def send(server, body, tenant=None, **headers):
    named = {"X-Hushtrace-Tenant": tenant.encode()} if tenant else {}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.http.post("/v1/events", content=body, headers=named | headers)


def run_ids(server, **parameters):
    return {run["run_id"] for run in server.get("runs", limit=1000, **parameters)}


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
