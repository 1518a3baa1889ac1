"""The `hushtrace` command in a process of its own, forked from one that has made the slow imports."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("hushtrace"))
_CONTEXT = multiprocessing.get_context("forkserver")
# Neither chDB nor gRPC: their threads would not survive a fork.
_CONTEXT.set_forkserver_preload(["pytest", "hushtrace.server", "hushtrace.processors.worker", "typer"])


class Forked:
    """As much of `subprocess.Popen` as `Process` uses. It works in the folder of its log.

    `command` is `env`, any `-uNAME` and `NAME=value`, `COMMAND` and its arguments.
    """

    def __init__(self, command, log):
        start, env = command.index(COMMAND), dict(os.environ)
        for word in command[1:start]:
            if word.startswith("-u"):
                env.pop(word[2:], None)
            else:
                env.update([word.split("=", 1)])
        self._process = _CONTEXT.Process(target=_run, args=(command[start + 1 :], env, log), daemon=True)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("hushtrace", timeout)


def _run(arguments, env, log):
    from hushtrace.cli import main

    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["hushtrace", *arguments]
    main()
