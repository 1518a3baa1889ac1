"""Jobs that remove data run one at a time: when they are due, or when someone asks."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from hushtrace.sinks.control import Control
from hushtrace.sinks.store import StoreUnavailable
from hushtrace.sinks.topics import KafkaUnavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 60.0
RETRY_SECONDS = 600.0
CLOSE_SECONDS = 5.0


class Schedule:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._jobs: dict[str, tuple[float, Callable[[], object]]] = {}
        self._lock = threading.Lock()

    def every(self, name: str, seconds: float, job: Callable[[], object]) -> None:
        """A store's first pass comes after a whole period, which leaves time to set a policy."""
        self._jobs[name] = seconds, job

    async def run(self, job: Callable[[], T]) -> T:
        """Run a blocking job after those before it. It goes on if the caller stops waiting."""
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            with self._lock:
                try:
                    result.set_result(job())
                except Exception as error:
                    result.set_exception(error)

        # Every job can be cut short and begun again, so none keeps the process alive.
        threading.Thread(target=work, name="job", daemon=True).start()
        return await asyncio.wrap_future(result)

    async def follow(self) -> None:
        while True:
            try:
                await self.run_due(time.time())
            except StoreUnavailable as error:
                log.warning("Scheduled jobs wait: %s", error)
            await asyncio.sleep(POLL_SECONDS)

    async def run_due(self, now: float) -> None:
        due = (await asyncio.to_thread(self._control.read, "schedule"))["schedule"]
        if unseen := {name: {"at": now + job[0]} for name, job in self._jobs.items() if name not in due}:
            await asyncio.to_thread(self._control.put, "schedule", unseen)
        for name, (seconds, job) in self._jobs.items():
            if name in due and due[name]["at"] <= now:
                # Another server leaves it alone now, and takes it up if this one dies.
                await self._postpone(name, now + min(seconds, RETRY_SECONDS))
                try:
                    await self.run(job)
                except Exception as error:
                    log.warning("The job %s failed, and will be tried again: %s", name, cause(error))
                else:
                    await self._postpone(name, now + seconds)

    async def close(self) -> None:
        """Give a job a moment to end, and start no other."""
        await asyncio.to_thread(self._lock.acquire, timeout=CLOSE_SECONDS)

    async def _postpone(self, name: str, until: float) -> None:
        await asyncio.to_thread(self._control.put, "schedule", {name: {"at": until}})


def cause(error: Exception) -> str:
    """Only our own errors are sure to quote no data."""
    return str(error) if isinstance(error, StoreUnavailable | KafkaUnavailable) else type(error).__name__
