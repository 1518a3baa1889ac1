import pytest

from tests.pipeline.harness import Harness


@pytest.fixture(scope="session")
def _harness(tmp_path_factory, clickhouse_url):
    return Harness(clickhouse=clickhouse_url, database="pipeline_tests", data=tmp_path_factory.mktemp("data"))


@pytest.fixture
def harness(_harness):
    """A pipeline on an empty store."""
    _harness.reset()
    return _harness
