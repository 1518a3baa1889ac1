"""Check each connection, and say what to fix."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

import typer

from hushtrace.cli.api import Api, Failure, load_settings
from hushtrace.cli.commands.retention import NO_ARCHIVE
from hushtrace.cli.options import Json
from hushtrace.cli.output import Row, emit, table

if TYPE_CHECKING:
    from hushtrace.schemas.settings import Settings

app = typer.Typer()


class Check(NamedTuple):
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str


@app.command()
def doctor(json: Json = False) -> None:
    """Check the settings and every connection, and say what to fix."""
    checks = list(_checks())
    emit([check._asdict() for check in checks], json, lambda _: table(("Check", "Result", "Detail"), checks))
    if any(check.result == "failed" for check in checks):
        raise typer.Exit(1)


def _checks() -> Iterator[Check]:
    from hushtrace.privacy.redaction import Redactor
    from hushtrace.schemas.settings import ConfigurationError

    try:
        settings = load_settings()
        Redactor(settings)
        settings.kafka_options()
    except ConfigurationError as error:
        yield Check("settings", "failed", str(error))
        return
    yield Check("settings", "ok", f"capture level {settings.capture}, data folder {settings.data}")
    yield from _server(settings)
    if settings.clickhouse:
        yield _clickhouse(settings)
    if settings.kafka:
        yield _kafka(settings)


def _server(settings: "Settings") -> Iterator[Check]:
    from hushtrace.schemas.settings import ConfigurationError

    api, stage = Api(settings.url, settings.token or ""), "server"
    try:
        api.request("GET", "/healthz")
        yield Check(stage, "ok", api.url)
        stage = "token"
        settings.secret("token")
        status = api.get("status")
    except (Failure, ConfigurationError) as error:
        yield Check(stage, "failed", str(error))
        return
    yield Check(stage, "ok", f"role {status['role']}, for {status['tenant'] or 'every tenant'}")
    yield _key(settings, status["key_id"], status["old_key_ids"])
    for tenant, ids in status["missing_keys"].items():
        fault = f"tenant {tenant} has pseudonyms made with {', '.join(ids)}, which the server lacks"
        advice = "add the key to the server's HUSHTRACE_OLD_KEYS, or erase those runs by pseudonym"
        yield Check("stored keys", "failed", f"{fault}, so no user's id finds them; {advice}")
    yield from _behind_server(status)
    yield from _archive(api)


def _key(settings: "Settings", expected: str, old: list[str]) -> Check:
    from hushtrace.privacy.keys import agent_keyring

    if not settings.key:
        return Check("key", "warning", "none here; the SDK needs HUSHTRACE_KEY, though reading does not")
    if (key_id := agent_keyring(settings.key).key_id) in old:
        return Check("key", "warning", f"{key_id} was rotated out; set HUSHTRACE_KEY to key {expected}")
    if key_id != expected:
        return Check(
            "key",
            "failed",
            f"{key_id} is not the server's ({expected}); set HUSHTRACE_KEY to the server's key",
        )
    return Check("key", "ok", f"{key_id}, the same as the server's")


def _behind_server(status: Row) -> Iterator[Check]:
    for problem in status["problems"]:
        yield Check("server's connections", "failed", problem)
    # The server probes its connections only for a token that covers every tenant.
    if status["dead_letters"] is not None:
        yield Check("store", "ok", f"ClickHouse {status['store_version']}")
    if status["dead_letters"]:
        advice = 'see why with: hushtrace sql "SELECT * FROM dead_letters"'
        yield Check("refused events", "warning", f"{status['dead_letters']:,}; {advice}")
    if status["lag"]:
        advice = "if this keeps growing, start another `hushtrace worker`"
        yield Check("lag", "warning", f"{status['lag']:,} Kafka records wait; {advice}")
    elif status["lag"] == 0:
        yield Check("lag", "ok", "no Kafka records wait")


def _archive(api: Api) -> Iterator[Check]:
    # An ingest token may not ask.
    with suppress(Failure):
        if not api.get("retention")["archive"]:
            yield Check("archive", "warning", NO_ARCHIVE)


def _clickhouse(settings: "Settings") -> Check:
    from hushtrace.sinks.store import Store, StoreUnavailable

    try:
        with closing(Store(settings)) as store:
            return Check("ClickHouse", "ok", f"version {store.version}")
    except StoreUnavailable as error:
        return Check(
            "ClickHouse", "failed", f"{error}; check the address and password in HUSHTRACE_CLICKHOUSE"
        )


def _kafka(settings: "Settings") -> Check:
    import asyncio
    import logging

    from hushtrace.sinks import topics

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        lag = sum(position.lag for position in asyncio.run(topics.positions(settings)))
        workers = len(asyncio.run(topics.members(settings)))
    except topics.KafkaUnavailable as error:
        return Check("Kafka", "failed", str(error))
    if not workers:
        return Check(
            "Kafka",
            "failed",
            f"no worker reads {settings.topic}, and {lag:,} records wait; start `hushtrace worker`",
        )
    return Check("Kafka", "ok", f"{workers} worker(s) read {settings.topic}; {lag:,} records wait")
