"""Rotate, list and retire keys. The store records ids and times, and never a secret."""

import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from hushtrace.jobs.keys import key_usage
from hushtrace.privacy.keys import SUBJECT_FORMAT, Keyring, id_of
from hushtrace.processors.open_runs import pin_open_runs
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.control import Control
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.store import Store

_NAMED = """SELECT substring(subject, 3, 6) AS key_id, count() AS n FROM (
    SELECT JSONExtractString(value, 'subject') AS subject FROM control FINAL WHERE kind = 'rule'
) WHERE match(subject, {ours:String}) GROUP BY key_id"""


class KeyRefused(Exception):
    """A change of keys is unsafe or impossible. The message says why."""


@dataclass
class Key:
    id: str
    state: Literal["current", "held", "retired", "missing", "issued"]
    runs: int
    """Stored runs, hot or archived, whose user's pseudonym this key made."""
    quotas: int
    """Quotas that name a user by such a pseudonym."""
    created_at: str | None
    retired_at: str | None


@dataclass
class Rotation:
    id: str
    previous: str
    key: str | None
    """The secret, if it is the operator who must put it to use."""
    old_keys_needed: bool
    """False if the previous key is the first, which the new one carries."""


@dataclass
class Retirement:
    key: Key
    still_configured: bool
    """Whether the operator must take it out of HUSHTRACE_OLD_KEYS."""


class Keys:
    def __init__(self, store: Store, keyring: Keyring, settings: Settings) -> None:
        self._store, self._keyring, self._control = store, keyring, Control(store)
        self._current, self._old = settings.secret("key"), list(settings.old_keys)
        self._folder = Folder(settings.data)
        # Workers are other processes, which would go on without the new key.
        self._own = not settings.kafka and self._in_file("key") == [self._current]
        self._changing = threading.Lock()

    def listed(self) -> list[Key]:
        """Every key that is held, recorded or named by stored data, the current one first."""
        records, usage = self._control.read("key")["key"], key_usage(self._store)
        rows = self._store.query(_NAMED, {"ours": f"^{SUBJECT_FORMAT}$"})
        quotas = {row["key_id"]: row["n"] for row in rows}
        found = []
        for id in dict.fromkeys([*self._keyring.key_ids, *records, *usage, *quotas]):
            record = records.get(id, {})
            runs = sum(usage.get(id, {}).values())
            key = Key(
                id, "issued", runs, quotas.get(id, 0), record.get("created_at"), record.get("retired_at")
            )
            if id == self._keyring.key_id:
                key.state = "current"
            elif key.retired_at:
                key.state = "retired"
            elif id in self._keyring.key_ids:
                key.state = "held"
            elif key.runs or key.quotas:
                key.state = "missing"
            found.append(key)
        return found

    def rotate(self, actor: str) -> Rotation:
        """Make a key. It is in use on return if the data folder holds the keys; else it is handed over."""
        with self._changing:
            previous = self._keyring.key_id
            secret = self._keyring.new_secret(key.id for key in self.listed())
            id, later = id_of(secret), previous != self._keyring.first_id
            self._control.audit(actor, "key.rotate", None, key=id, previous=previous, in_use=self._own)
            self._control.put("key", {id: {"created_at": _now(), "previous": previous}})
            if not self._own:
                return Rotation(id, previous, secret, later)
            pin_open_runs(self._store, self._keyring)
            # The old key is safe before the new one replaces it, and both before either makes anything.
            self._write("old_keys", [self._current, *self._in_file("old_keys")])
            self._write("key", [secret])
            self._current, self._old = secret, [self._current, *self._old]
            self._keyring.hold(self._current, self._old)
            return Rotation(id, previous, None, False)

    def retire(self, actor: str, id: str, force: bool = False) -> Retirement:
        """Give up a key. Raises `LookupError` for an unknown one."""
        with self._changing:
            key = {key.id: key for key in self.listed()}[id]
            if key.state == "current":
                raise KeyRefused(f"Key {id} is the current key; rotate first")
            if (key.runs or key.quotas) and not force:
                raise KeyRefused(
                    f"Key {id} made the pseudonyms of {key.runs:,} stored run(s) and {key.quotas:,} "
                    "quota(s). Wait until they expire or remove them, or force it"
                )
            self._control.audit(actor, "key.retire", None, key=id, runs=key.runs, quotas=key.quotas)
            key.state, key.retired_at = "retired", key.retired_at or _now()
            record = self._control.read("key")["key"].get(id, {})
            self._control.put("key", {id: record | {"retired_at": key.retired_at}})
            stored = self._in_file("old_keys") if self._own else []
            if gone := [secret for secret in stored if id_of(secret) == id]:
                self._write("old_keys", [secret for secret in stored if secret not in gone])
                self._old = [secret for secret in self._old if secret not in gone]
                self._keyring.hold(self._current, self._old)
            return Retirement(key, id in map(id_of, self._old))

    def _in_file(self, name: str) -> list[str]:
        return [line.strip() for line in (self._folder.read(name) or b"").decode().strip().splitlines()]

    def _write(self, name: str, keys: list[str]) -> None:
        self._folder.write(name, "".join(f"{key}\n" for key in keys).encode())


def _now() -> str:
    return datetime.now(UTC).isoformat()
