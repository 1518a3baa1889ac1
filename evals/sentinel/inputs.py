"""Every way into Hushtrace. Each input records a run of its own, as proof that it got in."""

import asyncio
import json
import re
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from aiokafka import AIOKafkaProducer

from hushtrace.evals.sentinel import agent, otlp
from hushtrace.evals.sentinel.lines import is_flawless, planted_lines
from hushtrace.evals.sentinel.stage import HUSHTRACE, AuditError, Stage
from hushtrace.producers.database import TABLE
from hushtrace.schemas import records

_EVENTS = "POST /v1/events"
_LISTED_ERRORS = 100
_HEADERS = ("Authorization", "Content-Encoding", "Content-Type", "Cookie", "User-Agent", "traceparent")


class Input(NamedTuple):
    name: str
    plant: Callable[[Stage, str], None]
    """Takes the id of the run to record."""
    needs_kafka: bool = False
    trace_id: str = ""
    """For spans, whose run takes its id from their trace."""

    @property
    def run_id(self) -> str:
        return self.trace_id or self.name


def _sdk(stage: Stage, run_id: str, *arguments: str, **settings: Any) -> None:
    if stage.run(run_id, [sys.executable, "-P", "-m", agent.__name__, run_id, *arguments], **settings):
        raise AuditError(f"The input {run_id} failed: {stage.last_words(run_id)}")


def _outbox(stage: Stage, run_id: str) -> None:
    database = str(stage.folder / "outbox.sqlite")
    _sdk(stage, run_id, database)
    with closing(sqlite3.connect(database)) as connection:
        for record, *row in connection.execute(f"SELECT record, * FROM {TABLE}"):
            stage.outbox_rows.append(repr(row).encode() + records.unpack(record))
    stage.run(run_id, [*HUSHTRACE, "relay", "--once", database])


def _json_lines(stage: Stage, run_id: str) -> None:
    lines = planted_lines(stage.planted, run_id)
    # One large, flawless request takes the bulk reader. Small ones get a reason for every bad line.
    stage.request(_EVENTS, body=b"\n".join(line for line in lines if is_flawless(line)))
    flawed = [line for line in lines if not is_flawless(line)]
    for start in range(0, len(flawed), _LISTED_ERRORS):
        stage.request(_EVENTS, body=b"\n".join(flawed[start : start + _LISTED_ERRORS]))


def _import(stage: Stage, run_id: str) -> None:
    file = stage.folder / "planted.jsonl"
    file.write_bytes(b"\n".join(planted_lines(stage.planted, run_id)))
    stage.run(run_id, [*HUSHTRACE, "import", str(file)])


def _headers_and_queries(stage: Stage, run_id: str) -> None:
    event = json.dumps({"event": "run_started", "run_id": run_id}).encode()
    paths = stage.request("GET /api/v1/openapi.json")["paths"]
    for sentinel in stage.planted:
        text = sentinel.text
        header = text.replace("\n", " ").encode().decode("latin-1")
        for name in _HEADERS[:2]:
            stage.request(_EVENTS, body=event, headers={name: header})
        stage.request(
            _EVENTS, f"/v1/events?{urlencode({text: text})}", event, dict.fromkeys(_HEADERS[2:], header)
        )
        stage.request("GET /unknown", f"/{quote(text)}")
        literal = text.replace("\n", " ")
        _post(stage, "sql", {"query": f"SELECT 1 AS one WHERE '' = '{literal}' -- {literal}"})
        if sentinel.credential:
            stage.request(_EVENTS, body=event, headers={"X-Hushtrace-Tenant": header})
            _post(stage, "tenants", {"name": text})
            _post(stage, "tokens", {"role": "viewer", "name": text})
    # Two short texts pass the checks of length; the third holds every sentinel.
    for text in (stage.planted[0].text, stage.planted[-1].text, " ".join(s.text for s in stage.planted)):
        for path, methods in paths.items():
            for method, operation in methods.items():
                _call_with(stage, f"{method.upper()} {path}", operation, text)


def _post(stage: Stage, route: str, fields: dict[str, str]) -> None:
    stage.request(f"POST /api/v1/{route}", body=json.dumps(fields).encode())


def _call_with(stage: Stage, route: str, operation: dict[str, Any], text: str) -> None:
    """Put the text in a route's path, in each of its query parameters in turn, and in a stray body."""
    path = re.sub(r"\{\w+\}", quote(text, safe=""), route.split()[1])
    body = json.dumps({text: text}).encode() if "requestBody" in operation else None
    for name in [text, *(p["name"] for p in operation.get("parameters", ()) if p["in"] == "query")]:
        stage.request(route, f"{path}?{urlencode({name: text})}", body)


def _foreign_record(stage: Stage, run_id: str) -> None:
    async def write() -> None:
        lines = planted_lines(stage.planted, run_id)
        values = [b"\n".join(lines[start : start + 500]) for start in range(0, len(lines), 500)]
        headers = [(sentinel.name, sentinel.text.encode()) for sentinel in stage.planted]
        async with AIOKafkaProducer(**stage.settings.kafka_options()) as producer:
            for value in values:
                sent = await producer.send_and_wait(
                    stage.settings.topic, value, run_id.encode(), headers=headers
                )
                stage.foreign.add((sent.partition, sent.offset))

    asyncio.run(write())


INPUTS = (
    Input("sdk", lambda stage, run_id: _sdk(stage, run_id, kafka=None)),
    Input("outbox", _outbox),
    Input("json-lines", _json_lines),
    Input("otlp-protobuf", otlp.send_protobuf, trace_id=otlp.PROTOBUF_TRACE),
    Input("otlp-json", otlp.send_json, trace_id=otlp.JSON_TRACE),
    Input("import", _import),
    Input("headers-and-queries", _headers_and_queries),
    Input("sdk-kafka", _sdk, needs_kafka=True),
    Input("foreign-record", _foreign_record, needs_kafka=True),
)
