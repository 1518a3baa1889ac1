"""A store that an earlier release wrote, as `record.py` took it down, under today's code."""

import json
import lzma
from contextlib import closing
from pathlib import Path

from hushtrace.jobs.backup.restoring import Choices, restore
from hushtrace.jobs.backup.saving import back_up
from hushtrace.privacy.keys import Keyring
from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.store import Store
from tests.erasure.traces import holding
from tests.services.cli import Cli
from tests.services.server import KEY, Server
from tests.upgrade.record import SUBJECT, TENANT, text

RELEASED = json.loads(lzma.decompress(Path(__file__).with_name("0.1.0.json.xz").read_bytes()))


def lay_down(settings):
    with closing(Store(settings)) as store:
        store._first.command(f"CREATE DATABASE {settings.database}")
        for statement in RELEASED["statements"]:
            store.command(statement)
        with store.client() as client:
            for table, rows in RELEASED["tables"].items():
                whole = {"insert_allow_materialized_columns": 1}
                client.raw_insert(table, list(json.loads(rows[0])), "\n".join(rows), whole, "JSONEachRow")


def settled(line):
    """A row without what depends on how long ago it was received."""
    return json.loads(line.replace('"abandoned"', '"running"').replace('"uncertain"', '"started"')) | {
        "uncertainty_observed": None
    }


def assert_whole(store):
    for view, lines in RELEASED["views"].items():
        columns = ", ".join(json.loads(lines[0])) if lines else "*"
        found = text(store, f"SELECT {columns} FROM {view}")
        assert sorted(map(settled, found), key=repr) == sorted(map(settled, lines), key=repr), view


def test_it_opens_with_the_same_rows_in_every_view_and_a_subject_can_be_erased(tmp_path):
    server = Server(tmp_path)
    lay_down(server.settings)
    subject = Keyring(KEY).tenant(TENANT).subject(SUBJECT)
    runs = [json.loads(line) for line in RELEASED["views"]["agent_runs"]]
    theirs = [run["run_id"] for run in runs if run["subject_hash"] == subject]
    with closing(Store.open(server.settings)) as store:
        assert_whole(store)
        assert {"event_rows", "ledger_rows", "control"} <= holding(
            [subject, *theirs], store.query, store.settings
        )
    with server:
        money = server.sql("SELECT sum(cost_usd) FROM cost_ledger")
        assert Cli(server.env).json("erase", "--subject", SUBJECT, "--tenant", TENANT)["complete"]
        assert server.sql("SELECT sum(cost_usd) FROM cost_ledger") == money
        left = server.http.get(
            "/api/v1/runs", headers={"Authorization": f"Bearer {RELEASED['token']}"}
        ).json()
        assert {run["run_id"] for run in left} == {run["run_id"] for run in runs} - set(theirs)
    with closing(Store.open(server.settings)) as store:
        assert holding([subject, *theirs], store.query, store.settings) == set()


def test_a_backup_of_its_schema_is_migrated_as_it_is_restored(tmp_path):
    old, new = (Settings(key=KEY, data=tmp_path / name) for name in ("old", "new"))
    lay_down(old)
    with closing(Store(old)) as store:
        assert back_up(store, Folder(tmp_path / "backup"), "root").schema_number == 1
    restore(new, Folder(tmp_path / "backup"), Choices(without_later_tombstones=True))
    with closing(Store.open(new)) as store:
        assert_whole(store)


def test_older_summaries_get_what_the_pipeline_would_give_them_however_often_it_is_tried(tmp_path):
    settings = Settings(key=KEY, data=tmp_path)
    lay_down(settings)
    sql = """SELECT tenant_hash, run_id, calls_by_tool, proposed_calls, denied_calls, traits
        FROM agent_runs ORDER BY tenant_hash, run_id"""
    with closing(Store.open(settings)) as store:
        filled = store.query(sql)
        assert any(run["calls_by_tool"] for run in filled) and any(run["traits"] for run in filled)
        store.command("DELETE FROM schema_migrations WHERE number >= 10")
        store.migrate()
        assert store.query(sql) == filled
        store.command("TRUNCATE TABLE run_rows")
        Pipeline(store, settings).finish((run["tenant_hash"], run["run_id"]) for run in filled)
        assert store.query(sql) == filled
