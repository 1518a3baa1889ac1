"""A server in a child process that can be stopped, killed and started again."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from tests.services.forked import COMMAND, Forked

HOST = "127.0.0.1"


class ServiceMissing(Exception):
    """This machine lacks something that the service needs. The message says what to install."""


# Below the range that outgoing connections use, and each test process starts at a place of its own.
_PORTS = itertools.count(10_000 + os.getpid() * 1009 % 20_000)


def free_ports(count):
    return list(itertools.islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with contextlib.suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


class Process:
    """Runs `command`, which is ready once it has printed `ready`."""

    fork = False
    """Whether `env ... hushtrace` is `Forked`. Tests turn it on; benchmarks measure the plain command."""

    def __init__(self, command, log: Path, ready: str):
        self.command = [str(word) for word in command]
        self.log = log
        self._ready = ready.encode()
        self._child = None
        self._log_start = 0

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def launch(self):
        """Start without waiting. Does nothing if it is running."""
        if self.running:
            return
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = self._spawn(log)

    def _spawn(self, log):
        if self.fork and self.command[0] == "env" and COMMAND in self.command:
            return Forked(self.command, self.log.resolve())
        return subprocess.Popen(
            self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.log.parent
        )

    def wait_ready(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self._ready not in (output := self.log.read_bytes()[self._log_start :]):
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{self.log} shows no start:\n{output[-3000:].decode(errors='replace')}")
            time.sleep(0.05)

    def start(self):
        self.launch()
        self.wait_ready()

    def stop(self, timeout=30):
        """Shut down in good order, or by force after `timeout` seconds."""
        if self.running:
            self._child.send_signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()

    def kill(self):
        """End at once, as a crash would."""
        if self.running:
            self._child.kill()
            self._child.wait()
