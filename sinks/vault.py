"""Sealed fixtures: files in a folder of their own, found through an index in ClickHouse."""

import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import orjson

from hushtrace.privacy.sealing import Binding, VaultKey
from hushtrace.schemas.fixtures import Fixture, Recording, Upload, joined
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.schemas.times import micros
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.removal import Table, Targets, pairs
from hushtrace.sinks.store import Store, StoreUnavailable

_THREADS = 8
_FILE = re.compile(r"\w+/[0-9a-f]{2}/[0-9a-f]{32}\.sealed")
_VISIBLE = """tenant_hash = {tenant:String} AND run_id = {run:String}
    AND (tenant_hash, run_id) NOT IN (SELECT * FROM hidden_runs)"""
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Entry(NamedTuple):
    """A row of the index."""

    tenant_hash: str
    run_id: str
    subject_hash: str
    time: datetime
    file: str


def prepare_vault(settings: Settings) -> None:
    """As `serve` starts: make the vault's secret, or insist on the settings that several servers share."""
    if settings.capture != "fixture":
        return
    if settings.clickhouse and not (settings.vault and Vault.secret(settings)):
        raise ConfigurationError(
            "With a ClickHouse server, HUSHTRACE_CAPTURE=fixture needs HUSHTRACE_VAULT and "
            "HUSHTRACE_VAULT_KEY, the same on every `serve` (`openssl rand -hex 32` makes a key)"
        )
    if settings.vault_key is None:
        settings.make_secret("vault_key")
    if Vault.secret(settings) in (settings.key, settings.token, *settings.old_keys):
        raise ConfigurationError("HUSHTRACE_VAULT_KEY must be a secret of its own, which no agent holds")


def _each(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Several at a time, since each waits for a disk or for S3."""
    with ThreadPoolExecutor(_THREADS, "vault") as pool:
        return list(pool.map(function, items))


class Vault:
    """A `DataStore`. A row of the index is written before its file, and removed after it."""

    name = "vault"
    tables = ("vault_files",)

    def __init__(self, store: Store) -> None:
        self._store, self._settings = store, store.settings
        self.folder = Folder(store.settings.vault or store.settings.data / "vault")
        self._index = Table(store, "vault_files", subject="subject_hash")

    @staticmethod
    def secret(settings: Settings) -> str | None:
        """Not among the secrets that `Settings` loads, so that an agent on this machine never holds it."""
        path = settings.data / "vault_key"
        return settings.vault_key or (path.read_text().strip() if path.exists() else None)

    @cached_property
    def key(self) -> VaultKey | None:
        secret = self.secret(self._settings)
        return VaultKey(secret) if secret else None

    def write(self, uploads: Iterable[Upload], now: datetime | None = None) -> list[Entry]:
        """Return once they are durable, in one file for each run."""
        runs: dict[tuple[str, str, str], dict[str, str]] = {}
        for upload in uploads:
            run = runs.setdefault((upload.tenant_hash, upload.run_id, upload.subject_hash), {})
            run[upload.fixture] = b64encode(upload.sealed).decode()
        now = now or datetime.now(UTC)
        files = {Entry(*run, now, self._new_name()): sealed for run, sealed in runs.items()}
        self._store.insert_rows("vault_files", [entry._asdict() for entry in files])
        _each(lambda entry: self.folder.write(entry.file, orjson.dumps(files[entry])), files)
        return list(files)

    def _new_name(self) -> str:
        name = secrets.token_hex(16)
        return f"{self._settings.database}/{name[:2]}/{name}.sealed"

    def read(self, tenant_hash: str, run_id: str, span_id: str = "") -> Recording:
        """A run's fixtures, or one span's, opened. A hidden run has none.

        The caller checks the role and audits.
        """
        run = {"tenant": tenant_hash, "run": run_id, "span": span_id}
        # A pointer begins with its span's id.
        events = f"""SELECT DISTINCT fixture FROM event_rows
            WHERE fixture != '' AND startsWith(fixture, {{span:String}}) AND {_VISIBLE}"""
        pointers = {row["fixture"] for row in self._store.query(events, run)}
        opened: dict[str, Any] = {}
        for pointer, sealed in self._sealed(run):
            pointers.add(pointer)
            if self.key and (plain := self.key.open(sealed, Binding(tenant_hash, run_id, pointer))):
                # Anyone who may ingest can seal anything.
                with suppress(ValueError):
                    opened[pointer] = Fixture.model_validate_json(plain)
        fixtures = joined(part for _, part in sorted(opened.items()))
        return Recording(run_id=run_id, fixtures=fixtures, missing=len(pointers - opened.keys()))

    def _sealed(self, run: dict[str, str]) -> Iterator[tuple[str, bytes]]:
        rows = self._store.query(f"SELECT DISTINCT file FROM vault_files WHERE {_VISIBLE}", run)
        for content in filter(None, _each(self.folder.read, (row["file"] for row in rows))):
            with suppress(ValueError):
                for pointer, sealed in orjson.loads(content).items():
                    if pointer.startswith(run["span"]):
                        yield pointer, b64decode(sealed)

    def count(self, targets: Targets) -> int:
        return self._index.count(self._widened(targets))

    def remove(self, targets: Targets) -> None:
        matching = self._index.matching(self._widened(targets))
        rows = self._store.query(f"SELECT {', '.join(Entry._fields)} FROM vault_files WHERE {matching}")
        self.delete([Entry(**row) for row in rows])

    def _widened(self, targets: Targets) -> Targets:
        """With the subjects' runs that only the vault knows, because their events never came."""
        unknown = f"""SELECT toString(tenant_hash), run_id FROM vault_files
            WHERE (tenant_hash, subject_hash) IN ({targets.subjects}) AND subject_hash != ''
            AND toUnixTimestamp64Micro(time) <= {micros(targets.subjects_until)}"""
        return replace(targets, runs=f"SELECT * FROM ({targets.runs}) UNION ALL {unknown}")

    def delete(self, entries: Sequence[Entry]) -> None:
        """Only these rows leave the index, so one that was written meanwhile keeps pointing at its file."""
        if entries:
            _each(self._delete_file, (entry.file for entry in entries))
            files = pairs((entry.tenant_hash, entry.file) for entry in entries)
            Table(self._store, "vault_files", run="file").remove(Targets(runs=files))

    def _delete_file(self, name: str) -> None:
        self.folder.delete(name)
        if self.folder.read(name) is not None:
            raise StoreUnavailable("A file of the vault is still there after it was deleted")

    def remove_orphans(self) -> int:
        """Delete the files that the index lacks, as a crash or a restore can leave them, and count them."""
        files = set(filter(_FILE.fullmatch, self.folder.names(self._settings.database)))
        files -= set(self._store.arrow("SELECT file FROM vault_files")["file"].to_pylist())
        return len(_each(self._delete_file, files))
