"""Two users of one tenant, with something of theirs in every store."""

import time
from datetime import UTC, datetime, timedelta

from hushtrace.privacy.keys import Keyring
from hushtrace.producers import Producer
from tests.services.server import KEY

TENANT = "acme"
TENANT_KEY = Keyring(KEY).tenant(TENANT)
USAGE = {"input_tokens": 900, "output_tokens": 70}


def _run(run_id, age, **fields):
    """It has a charge and a loop."""
    call = {
        "tool": "search",
        "argument_digest": TENANT_KEY.digest(b"a"),
        "result_digest": TENANT_KEY.digest(b"r"),
    }
    answer = {"model": "gpt-4.1", "provider": "openai", "usage": USAGE, "status": "ok"}
    kinds = [
        ("run_started", fields),
        *[("model_call_completed", answer), ("tool_call_completed", call | {"status": "ok"})] * 6,
        ("run_finished", {"status": "error"}),
    ]
    start = datetime.now(UTC) - age
    return [
        {"event": kind, "schema_version": 3, "tenant_hash": TENANT_KEY.tenant_hash, "run_id": run_id}
        | {
            "event_id": f"e{n}",
            "span_id": f"{n + 1:016x}",
            "time": (start + timedelta(seconds=n)).isoformat(),
        }
        | more
        for n, (kind, more) in enumerate(kinds)
    ]


def _request(span):
    span["attributes"] = [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": value}}
        for key, value in span["attributes"].items()
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


class User:
    def __init__(self, name):
        self.name, self.pseudonym = name, TENANT_KEY.subject(name)
        self.runs = hot, below, old, self._recorded = [f"{name}-{w}" for w in ("hot", "sub", "old", "sdk")]
        self.events = [
            *_run(hot, timedelta(hours=1), subject_hash=self.pseudonym),
            *_run(below, timedelta(hours=1), parent_run_id=hot),
            *_run(old, timedelta(days=45), subject_hash=self.pseudonym),
        ]
        self.trace, began = (name.encode().hex() * 16)[:32], time.time_ns() - 10**10
        span = {"traceId": self.trace, "startTimeUnixNano": began, "endTimeUnixNano": began + 10**9}
        chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4.1"}
        chat |= {f"gen_ai.usage.{name}": count for name, count in USAGE.items()}
        agent = {"gen_ai.operation.name": "invoke_agent", "user.id": name}
        self.root = _request(span | {"spanId": "a" * 16, "name": "agent", "attributes": agent})
        self.child = _request(
            span | {"spanId": "b" * 16, "parentSpanId": "a" * 16, "name": "chat", "attributes": chat}
        )

    @property
    def ids(self):
        return [self.pseudonym, self.trace, *self.runs]

    def record_fixtures(self, settings):
        given = settings.model_dump(include={"url", "token", "key", "capture"})
        with Producer(**given) as producer:
            with producer.run("support", tenant=TENANT, subject=self.name, run_id=self._recorded) as run:
                run.result("It has shipped.")
            assert producer.flush(timeout=60)
