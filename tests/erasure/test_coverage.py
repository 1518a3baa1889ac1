"""No table, and no folder, escapes erasure or backup by being forgotten."""

from contextlib import closing

import pytest

from hushtrace.jobs.backup.manifest import folders, tables
from hushtrace.jobs.stores import NOT_STORES, stores
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.removal import Table
from hushtrace.sinks.store import Store
from tests.pipeline.harness import KEY


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(Settings(key=KEY, data=tmp_path_factory.mktemp("data")))) as store:
        yield store


def holders(store):
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine != 'View'"
    return {row["name"] for row in store.query(sql)}


def registered(store):
    return {table for place in stores(store) for table in place.tables} | set(NOT_STORES)


def test_every_table_is_a_store_or_says_why_not(store):
    assert holders(store) == registered(store), "Register each table in jobs/stores.py"


@pytest.mark.parametrize("engine", ["MergeTree ORDER BY run_id", "Log"])
def test_a_table_that_is_not_registered_fails_that_test(store, engine):
    store.command(f"CREATE TABLE notes (run_id String) ENGINE = {engine}")
    try:
        with pytest.raises(AssertionError, match="Register each table"):
            test_every_table_is_a_store_or_says_why_not(store)
    finally:
        store.command("DROP TABLE notes SYNC")


def test_a_backup_finds_every_table_and_every_store_of_files(store):
    assert set(tables(store)) == holders(store)
    assert set(folders(store)) == {place.name for place in stores(store) if not isinstance(place, Table)}
