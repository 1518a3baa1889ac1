import pytest

from tests.services.server import Server
from tests.web import scene


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A server that keeps content, with the tenants of `scene`."""
    with Server(tmp_path_factory.mktemp("site"), capture="fixture") as server:
        scene.fill(server)
        yield server
