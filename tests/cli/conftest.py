import json
import os
import socket
import subprocess
import sys

import pytest

from tests.services.server import Server


class Cli:
    """The real command, in a child process with these variables."""

    def __init__(self, env):
        self.env = env

    def __call__(self, *arguments, input=None, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "hushtrace.cli", *map(str, arguments)],
            env=os.environ | self.env | variables,
            input=input,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        done = self(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def cli(server):
    return Cli(server.env)


@pytest.fixture
def lone_cli():
    """The command, pointed at a port of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        yield Cli({"HUSHTRACE_URL": f"http://{address}", "HUSHTRACE_TOKEN": "own-token"})
