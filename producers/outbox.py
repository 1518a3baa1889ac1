"""Events that commit with the agent's own checkpoint, or not at all."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from hushtrace.producers.buffer import DETAIL_SHARE, Render, new_span_ids
from hushtrace.producers.database import (
    SCHEMA,
    TABLE,
    OutboxError,
    dialect,
    in_transaction,
    require_transaction,
)
from hushtrace.producers.origins import Losses, Origin
from hushtrace.producers.recorder import DEFAULT_BUFFER_BYTES, Recorder
from hushtrace.producers.runs import Run
from hushtrace.producers.sender import Warnings, packed
from hushtrace.schemas.settings import Settings

_INSERT = f"INSERT INTO {TABLE} (id, tenant, tenant_hash, record) VALUES (?, ?, ?, ?)"
# The first row is the proof that the transaction is still the one that was joined.
_APPEND = (
    f"INSERT INTO {TABLE} (id, tenant, tenant_hash, record) SELECT ?, tenant, tenant_hash, ? FROM {TABLE} "
)
_APPEND += "WHERE id = ?"
_WITHDRAW = f"DELETE FROM {TABLE} WHERE id = ?"

_Statement = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class OutboxStats:
    """Counts of events in this process: `recorded` is the sum of the next five."""

    recorded: int
    written: int
    """Handed to a transaction. Whether that committed, only the database knows."""
    pending: int
    rolled_back: int
    """Given up with a block that failed, or left over in a run whose last block failed."""
    forgotten: int
    """Their run was let go of before they joined a transaction."""
    dropped: int
    """The buffer was full, or the key is another tenant's."""
    buffered_bytes: int


class _Tally:
    """An outbox's counters. Like those of `Buffer`, they need no lock."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.recorded = self.written = self.rolled_back = self.forgotten = self.dropped = self.bytes = 0
        self.span_ids = new_span_ids()
        self._warnings, self._warning = Warnings(), ""
        _tallies.add(self)

    def warn(self, message: str) -> None:
        """Have this logged with the next write: logging is I/O."""
        self._warning = message

    def speak(self) -> None:
        if self._warning:
            self._warnings.once(self._warning)


_tallies: weakref.WeakSet[_Tally] = weakref.WeakSet()


def _after_fork() -> None:
    for tally in _tallies:
        tally.span_ids = new_span_ids()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _Stage:
    """The events of one run and its sub-agents that have yet to join a transaction."""

    def __init__(self, tally: _Tally, allowed: bool) -> None:
        self.tally, self.allowed, self.failed = tally, allowed, False
        self.lines: deque[bytes] = deque()
        self.losses = Losses()

    def put(self, render: Render, origin: Origin, _: int, vital: bool = False, usage: bool = False) -> None:
        tally = self.tally
        tally.recorded += 1
        if self.allowed and tally.bytes < tally.max_bytes * (1 if vital else DETAIL_SHARE):
            with suppress(Exception):
                size = len(line := render()[:-1])
                self.lines.append(line)
                tally.bytes += size
                return
        tally.dropped += 1
        if self.allowed:
            self.losses.add(origin, usage)
            tally.warn("the outbox is dropping events, as too many are waiting to join a transaction")

    def take(self) -> list[bytes]:
        lines: list[bytes] = []
        with suppress(IndexError):
            while True:
                lines.append(self.lines.popleft())
        size = sum(map(len, lines))
        self.tally.bytes -= size
        return lines

    def abandon(self) -> None:
        tally, left = self.tally, len(self.take())
        if self.failed:
            tally.rolled_back += left
        elif left:
            tally.forgotten += left
            tally.warn("events were forgotten: use `outbox.join` once more after a run has ended")
            tally.speak()


class _Intake:
    """Held by runs alone, so its end shows that their events can no longer be written."""

    def __init__(self, stage: _Stage) -> None:
        self.stage = stage
        weakref.finalize(self, stage.abandon)

    def __call__(self, *event: Any) -> None:
        self.stage.put(*event)


class Outbox(Recorder):
    """Records runs like a `Producer`, but their events leave only through `join`.

    It has no thread and needs no server. Keywords are the fields of `Settings`.
    """

    SCHEMA = SCHEMA
    """The statement that creates the table, for your own migrations."""

    _buffer: _Tally

    def __init__(
        self, settings: Settings | None = None, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES, **keywords: Any
    ) -> None:
        super().__init__(settings, buffer_bytes, keywords)
        self._buffer = _Tally(buffer_bytes)

    def join(self, connection: Any, run: Run) -> "Joined":
        """A block, for `with` or `async with`, to put around the checkpoint inside your transaction.

        The run's waiting events, and those recorded in the block, share that transaction's fate. If the
        block raises, they are given up. It never commits or rolls back, and the database's errors pass.
        """
        if self._captured is not None and getattr(run, "_producer", None) is self._acting():
            return Joined(connection, _Stage(self._buffer, allowed=False), None, run._key.tenant_hash)
        if getattr(run, "_producer", None) is not self or not isinstance(run._put, _Intake):
            raise OutboxError("The run was not made by this outbox")
        stage = run._put.stage
        name = self._shown(run._tenant, run._key) if stage.allowed else None
        return Joined(connection, stage, name, run._key.tenant_hash)

    def stats(self) -> OutboxStats:
        t = self._buffer
        pending = t.recorded - t.written - t.rolled_back - t.forgotten - t.dropped
        return OutboxStats(t.recorded, t.written, pending, t.rolled_back, t.forgotten, t.dropped, t.bytes)

    def _intake(self, parent: Run | None, allowed: bool) -> Callable[..., None]:
        return (
            parent._put
            if parent and allowed
            else _Intake(_Stage(self._buffer, allowed and not self._keyless))
        )


class Joined:
    """Writes as the block begins, so that any rollback inside it takes the events along."""

    def __init__(self, connection: Any, stage: _Stage, tenant: str | None, tenant_hash: str) -> None:
        self._connection, self._stage, self._tenant = connection, stage, (tenant, tenant_hash)
        self._ids: list[str] = []
        self._events = 0

    def __enter__(self) -> None:
        self._expect(asynchronous=False)
        try:
            for statement in self._opening():
                self._execute(statement)
        except BaseException:
            self._settle(False)
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        kept = False
        try:
            counts = [self._execute(statement).rowcount for statement in self._closing(kind is None)]
            kept = kind is None and all(counts)
        except Exception:
            if kind is None:  # Otherwise the block's own error says more.
                raise
        finally:
            self._settle(kept)

    async def __aenter__(self) -> None:
        self._expect(asynchronous=True)
        try:
            for statement in self._opening():
                await self._execute(statement)
        except BaseException:
            self._settle(False)
            raise

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        kept = False
        try:
            counts = [(await self._execute(statement)).rowcount for statement in self._closing(kind is None)]
            kept = kind is None and all(counts)
        except Exception:
            if kind is None:
                raise
        finally:
            self._settle(kept)

    def _expect(self, asynchronous: bool) -> None:
        require_transaction(self._connection)
        if iscoroutinefunction(self._connection.execute) != asynchronous:
            raise OutboxError(f"This connection needs `{'with' if asynchronous else 'async with'}`")

    def _execute(self, statement: _Statement) -> Any:
        return self._connection.execute(dialect(self._connection, statement[0]), statement[1])

    def _rows(self) -> Iterator[tuple[str, bytes]]:
        lines = self._stage.take()
        self._events += len(lines)
        lines += self._stage.losses.notices().splitlines()
        for record in packed(lines if lines or self._ids else [b""]):
            self._ids.append(f"{time.time_ns():016x}{os.urandom(8).hex()}")
            yield self._ids[-1], record

    def _opening(self) -> list[_Statement]:
        self._stage.tally.speak()
        return [(_INSERT, (id, *self._tenant, record)) for id, record in self._rows()]

    def _closing(self, succeeded: bool) -> list[_Statement]:
        if not in_transaction(self._connection):
            if succeeded:
                raise OutboxError("The transaction ended inside `outbox.join`: commit or roll back after it")
            return []
        if succeeded:
            return [(_APPEND, (id, record, self._ids[0])) for id, record in self._rows()]
        return [(_WITHDRAW, (id,)) for id in self._ids]

    def _settle(self, kept: bool) -> None:
        stage = self._stage
        if kept:
            stage.tally.written += self._events
        else:
            given_up = self._events + len(stage.take())
            stage.tally.rolled_back += given_up
        stage.failed, self._ids, self._events = not kept, [], 0
