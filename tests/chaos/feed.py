"""Traffic that keeps flowing through faults, sent again until it is acknowledged."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import orjson

from benchmarks.traffic import traffic
from tests.chaos.book import SELF_PRICED, Book

BURST, TRICKLE = 2000, 40
PAUSE_SECONDS = 0.1


def wait_for(what, condition, seconds=180, every=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}"
        time.sleep(every)
    return result


class Feed:
    """Sends at full speed up to `target` events, and a trickle past it, so that a fault always meets a write.

    `send(events, lines)` returns whether they were acknowledged. A context manager.
    """

    def __init__(self, send, seed, pause=PAUSE_SECONDS):
        self._pause = pause
        self.book, self.target, self.resent = Book(), 0, 0
        self._send, self._events = send, traffic(10**12, seed)
        self._stopping, self._abandoned = threading.Event(), False
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self):
        self._flow = self._thread.submit(self._run)
        return self

    def __exit__(self, *_):
        self._abandoned = True
        self._stopping.set()
        self._thread.shutdown()

    @property
    def acknowledged(self):
        """How many events are. Raises whatever ended the flow."""
        if self._flow.done():
            self._flow.result()
        return len(self.book.ids)

    def finish(self, count=0):
        """Stop once at least `count` events, and all that were ever sent, are acknowledged."""
        self.target = count
        wait_for(f"{count:,} acknowledged events", lambda: self.acknowledged >= count, 600)
        self._stopping.set()
        self._flow.result(180)

    def _run(self):
        while not self._stopping.is_set():
            due = min(BURST, self.target - len(self.book.ids))
            events = [_priced(event) for event in islice(self._events, max(due, TRICKLE))]
            lines = [orjson.dumps(event) for event in events]
            while not self._send(events, lines):
                if self._abandoned:
                    return
                self.resent += len(events)
                time.sleep(self._pause)
            self.book.acknowledge(events, lines)
            if due <= 0:
                self._stopping.wait(self._pause)


def _priced(event):
    if (usage := event.get("usage")) and event["model"] == SELF_PRICED:
        usage["reported_cost_usd"] = f"0.{usage['input_tokens']:09}"
    return event
