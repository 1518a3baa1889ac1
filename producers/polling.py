"""The thread that asks the server for rules. No run ever waits for it."""

import os
import random
import threading
from contextlib import closing, suppress

from hushtrace.producers import lifecycle
from hushtrace.producers.guard import Rulebook
from hushtrace.producers.http import Client
from hushtrace.producers.sender import Unavailable, Warnings
from hushtrace.schemas.settings import Settings

POLL_SECONDS = 5.0
_TIMEOUT_SECONDS = 10


class Poller:
    def __init__(self, settings: Settings, book: Rulebook, warnings: Warnings, start: bool = True) -> None:
        self._settings, self._book, self._warnings = settings, book, warnings
        self._stopped = False
        self._owners: dict[int, object] = {}
        self._wake, self._waiting = threading.Event(), list[threading.Event]()
        if start and not lifecycle.becoming_child():
            self.ensure_running()

    def ensure_running(self) -> None:
        """Start this process's thread: a forked child has none."""
        if (pid := os.getpid()) in self._owners or self._owners.setdefault(
            pid, claim := object()
        ) is not claim:
            return
        self._wake, self._waiting = threading.Event(), []
        with suppress(RuntimeError):  # The interpreter is ending.
            threading.Thread(target=self._run, name="hushtrace-rules", daemon=True).start()

    def refresh(self, timeout: float) -> bool:
        """Ask now, and say whether an answer came in time."""
        self.ensure_running()
        self._waiting.append(answered := threading.Event())
        self._wake.set()
        if answered.wait(timeout):
            return True
        with suppress(ValueError):
            self._waiting.remove(answered)
        return False

    def stop(self) -> None:
        self._stopped = True
        if os.getpid() in self._owners:
            self._wake.set()

    def _run(self) -> None:
        with closing(Client(self._settings, _TIMEOUT_SECONDS)) as client:
            while not self._stopped:
                waiting = list(self._waiting)
                for answered in waiting if self._ask(client) else ():
                    with suppress(ValueError):
                        self._waiting.remove(answered)
                    answered.set()
                # Jitter keeps a fleet of agents from asking all at once.
                self._wake.wait(POLL_SECONDS * random.SystemRandom().uniform(0.8, 1))
                self._wake.clear()

    def _ask(self, client: Client) -> bool:
        try:
            asked = self._book.asking()
            status, answer = client.request("GET", "/api/v1/guard")
            if status == 200:
                self._book.learn(answer, asked)
                return True
            fault = f"HTTP {status}"
        except Unavailable:
            return False
        except Exception as error:
            fault = type(error).__name__
        self._warnings.once(f"rules cannot be read from the server at {client.address} ({fault})")
        return False
