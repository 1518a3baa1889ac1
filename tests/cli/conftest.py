import socket

import pytest

from tests.services.cli import Cli
from tests.services.server import Server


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
