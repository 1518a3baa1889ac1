"""The audit's private Hushtrace: real processes on a data folder, topic and database of their own."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3
from aiokafka.admin import AIOKafkaAdminClient

from hushtrace.evals.sentinel import texts
from hushtrace.schemas.settings import Settings
from hushtrace.sinks import topics
from hushtrace.sinks.store import Store

HUSHTRACE = (sys.executable, "-P", "-m", "hushtrace.cli")
PATIENCE_SECONDS = 120
# Any other setting could point at the user's data.
_INHERITED = ("capture", "keep_attributes", "scrub", "kafka", "clickhouse", "replicated")


class AuditError(Exception):
    """The audit could not be carried out, so it has no verdict."""


class Stage:
    """What the inputs plant into. It keeps every reply and every process's output for the search."""

    def __init__(self, user: Settings, folder: Path) -> None:
        name = f"hushtrace_sentinel_{secrets.token_hex(6)}"
        inherited = {field: value for field, value in user if field.startswith(_INHERITED)}
        own = {"data": folder / "data", "database": name, "topic": name, "group": name}
        own["vault"] = str(folder / "data" / "vault")
        own["vault_key"] = secrets.token_hex(32)
        self.settings = Settings.model_validate(inherited | own).with_secrets()
        self.folder = folder
        self.planted = texts.fresh()
        self.replies: list[tuple[str, bytes]] = []
        self.outbox_rows: list[bytes] = []
        self.logs: dict[str, Path] = {}
        self.foreign: set[tuple[int, int]] = set()
        """The partitions and offsets of the records that the audit itself wrote unredacted."""
        self._services: dict[str, subprocess.Popen[bytes]] = {}
        self._pool = urllib3.PoolManager(timeout=PATIENCE_SECONDS, retries=False)

    def start(self) -> None:
        self._services["server"] = self._spawn("server", [*HUSHTRACE, "serve", "--port", "0"])
        url = self._until("the server", lambda: re.search(rb"is at (\S+),", self.logs["server"].read_bytes()))
        self.settings = self.settings.model_copy(update={"url": url[1].decode()})
        if self.settings.kafka and self.settings.clickhouse:
            self._services["worker"] = self._spawn("worker", [*HUSHTRACE, "worker"])

    def run(
        self, name: str, command: Sequence[str], timeout: float = PATIENCE_SECONDS, **settings: Any
    ) -> int:
        """Run a program against this stage, with the sentinels in its environment, for its exit status."""
        process = self._spawn(name, command, texts.variables(self.planted), **settings)
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AuditError(f"The {name} did not end within {timeout:g} s") from None
        finally:
            _end(process)

    def request(
        self, route: str, path: str = "", body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Call a route such as `GET /metrics`, at `path` if given. The answer if it is a 200 with JSON."""
        method, template = route.split()
        sent = {"Authorization": f"Bearer {self.settings.token}", "Content-Type": "application/json"}
        try:
            reply = self._pool.request(
                method, self.settings.url + (path or template), body, headers={**sent, **(headers or {})}
            )
        except urllib3.exceptions.HTTPError as error:
            raise AuditError(f"The audit's server did not answer {route} ({type(error).__name__})") from None
        self.replies.append((route, f"{dict(reply.headers)}\n".encode() + reply.data))
        readable = reply.status == 200 and reply.headers.get("Content-Type") == "application/json"
        return json.loads(reply.data) if readable else None

    def settle(self) -> None:
        """Wait until everything that was sent is in the tables."""
        if self.settings.kafka:
            self._until(
                "the worker", lambda: not any(p.lag for p in asyncio.run(topics.positions(self.settings)))
            )

    def stop(self) -> None:
        """End the processes, which completes their logs and frees an embedded store."""
        while self._services:
            _end(self._services.popitem()[1])

    def _spawn(
        self, name: str, command: Sequence[str], more: Mapping[str, str] | None = None, **settings: Any
    ) -> subprocess.Popen[bytes]:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HUSHTRACE_")}
        for field, value in (self.settings.model_dump(mode="json", exclude_defaults=True) | settings).items():
            if value is not None:
                text = "\n".join(value) if isinstance(value, list) else str(value)
                environment[f"HUSHTRACE_{field.upper()}"] = text
        self.logs[name] = self.folder / f"{name}.log"
        with self.logs[name].open("ab") as log:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment | dict(more or {})
            )

    def last_words(self, name: str) -> str:
        return self.logs[name].read_text(errors="replace").strip().rpartition("\n")[2][:300] or "no output"

    def _until(self, what: str, ready: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := ready()):
            for name, process in self._services.items():
                if process.poll() is not None:
                    raise AuditError(f"The audit's {name} stopped: {self.last_words(name)}")
            if time.monotonic() > deadline:
                raise AuditError(f"The audit waited {PATIENCE_SECONDS} s for {what}")
            time.sleep(0.1)
        return result


@contextmanager
def private_stage(user: Settings) -> Iterator[Stage]:
    """A running stage under the user's capture settings. All that it made is removed afterwards."""
    with ExitStack() as stack:
        stage = Stage(user, Path(stack.enter_context(TemporaryDirectory(prefix="hushtrace-sentinel-"))))
        if user.clickhouse:
            store = stack.enter_context(closing(Store.open(stage.settings)))
            stack.callback(_drop_database, store)
        if user.kafka:
            asyncio.run(topics.ensure_topic(stage.settings))
            stack.callback(lambda: asyncio.run(_drop_topics(stage.settings)))
        stack.callback(stage.stop)
        stage.start()
        yield stage


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _drop_database(store: Store) -> None:
    with store.client() as client:
        client.command(f"DROP DATABASE {store.settings.database} SYNC")


async def _drop_topics(settings: Settings) -> None:
    admin = AIOKafkaAdminClient(**settings.kafka_options())
    try:
        await admin.start()
        await admin.delete_topics(
            [name for name in await admin.list_topics() if name.startswith(settings.topic)]
        )
    finally:
        await admin.close()
