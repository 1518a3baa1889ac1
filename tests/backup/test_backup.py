"""Backup and restore, on the embedded store and on a ClickHouse server."""

import shutil
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from benchmarks.traffic import traffic
from hushtrace.jobs.backup import saving, settling
from hushtrace.jobs.backup.manifest import BackupError
from hushtrace.jobs.backup.restoring import Choices, restore
from hushtrace.jobs.retention import moving
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.sinks.archive import Archive
from hushtrace.sinks.control import Control
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Journal, Tombstone
from tests.erasure.traces import holding
from tests.pipeline.harness import KEY, Harness, snapshot

EVENTS = list(traffic(600, seed=3, open_runs=5))
ARCHIVED, OTHER = list({event["run_id"]: event for event in EVENTS}.values())[:2]
ANYWAY = Choices(without_later_tombstones=True)


def opened(settings):
    return closing(Store.open(settings))


@pytest.fixture(scope="module")
def taken(tmp_path_factory):
    """A backup of a store with an archived run and a token, and what its views held."""
    folder = tmp_path_factory.mktemp("taken")
    harness = Harness(data=folder / "data")
    with closing(harness.store) as store:
        harness.send(*EVENTS)
        moving.move(store, moving.due(store, f"run_id = '{ARCHIVED['run_id']}'"))
        Control(store).put("token", {"digest": {"id": "tok_1", "role": "viewer"}})
        saving.back_up(store, Folder(folder / "backup"), "root")
        return folder / "backup", harness.snapshot()


@pytest.fixture
def backup(taken):
    return Folder(taken[0])


@pytest.fixture
def new(tmp_path):
    return Settings(key=KEY, data=tmp_path / "new")


def test_a_restore_gives_back_every_row_and_file_and_revokes_tokens_that_it_cannot_vouch_for(
    taken, backup, new
):
    done = restore(new, backup, ANYWAY)
    assert Decimal(done.ledger_usd) == sum(row["cost_usd"] or 0 for row in taken[1]["cost_ledger"]) > 0
    with opened(new) as store:
        assert snapshot(store.query) == taken[1]
        archived = Archive(store).events([(ARCHIVED["tenant_hash"], ARCHIVED["run_id"])])
        assert len(archived) == sum(event["run_id"] == ARCHIVED["run_id"] for event in EVENTS)
        assert list(Control(store).read("revocation")["revocation"]) == ["tok_1"]
    with pytest.raises(BackupError, match="--replace"):
        restore(new, backup, ANYWAY)


def test_events_that_arrive_during_a_backup_agree_with_their_summaries_and_charges(
    tmp_path, clickhouse_url, s3, monkeypatch
):
    harness = Harness(data=tmp_path, clickhouse=clickhouse_url, database=f"test_{uuid.uuid4().hex}")
    store, place, copy = harness.store, Folder(s3.place()), saving._copy_table
    arriving = (EVENTS[start : start + 100] for start in range(0, len(EVENTS), 100))

    def interrupted(store, table, *rest):
        if table in ("finding_rows", "run_rows", "ledger_rows", "event_rows"):
            harness.send(*next(arriving))
        copy(store, table, *rest)

    with closing(store):
        monkeypatch.setattr(saving, "_copy_table", interrupted)
        saving.back_up(store, place, "root")
        wanted = harness.snapshot()
        harness.send(*next(arriving))
        Control(store).put("revocation", {"later": {}})
        done = restore(store.settings, place, Choices(replace=True))
        assert harness.snapshot() == wanted
        assert Decimal(done.ledger_usd) > Decimal(done.backup.ledger_usd)
        assert done.controls_are_current
        assert "later" in Control(store).read("revocation")["revocation"]


def test_later_erasures_and_expiries_are_applied_from_a_journal(taken, backup, new, tmp_path):
    now, journal = datetime.now(UTC), Journal(Settings(data=tmp_path / "old"))
    journal.append(
        [
            Tombstone(ARCHIVED["tenant_hash"], "subject", ARCHIVED["subject_hash"], now, job="er_1"),
            Tombstone(OTHER["tenant_hash"], "retention", "traces", now - timedelta(days=9)),
            Tombstone(OTHER["tenant_hash"], "retention", "traces", now),
        ]
    )
    done = restore(new, backup, Choices(journals=(journal.path,), keep_tokens=True))
    assert (done.ledger_usd, done.revoked_tokens) == (done.backup.ledger_usd, 0)
    gone = [event[field] for event in (ARCHIVED, OTHER) for field in ("run_id", "subject_hash")]
    with opened(new) as store:
        assert holding(gone, store.query, new) == set()
        assert snapshot(store.query)["agent_runs"] == [
            run
            for run in taken[1]["agent_runs"]
            if run["run_id"] != ARCHIVED["run_id"] and run["tenant_hash"] != OTHER["tenant_hash"]
        ]
    assert set(journal.read()) <= set(Journal(new).read())


def test_a_store_whose_restore_was_cut_short_opens_only_after_another(taken, backup, new, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(settling, "apply_tombstones", lambda *_: 1 / 0)
        restore(new, backup, ANYWAY)
    with pytest.raises(ConfigurationError, match="run `hushtrace restore` again"):
        Store.open(new)
    restore(new, backup, ANYWAY)
    with opened(new) as store:
        assert snapshot(store.query) == taken[1]


def test_a_new_machine_is_refused_until_it_is_told_of_later_tombstones(backup, new, tmp_path):
    with pytest.raises(BackupError, match="--without-later-tombstones"):
        restore(new, backup, Choices())
    (wrong := tmp_path / "notes.txt").write_text("not a journal")
    with pytest.raises(BackupError, match="Line 1"):
        restore(new, backup, Choices(journals=(wrong,)))
    Store.open(new).close()


def test_a_backup_inside_a_folder_that_would_be_emptied_is_left_alone(taken, new):
    inside = shutil.copytree(taken[0], new.data / "archive" / "backup")
    with pytest.raises(BackupError, match="move it"):
        restore(new, Folder(inside), Choices(replace=True, without_later_tombstones=True))
    assert Folder(inside).names() == Folder(taken[0]).names()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("tables/event_rows/000000.zst", lambda data: data[:-1], "does not match its checksum"),
        ("tables/run_rows/000000.zst", None, "is missing"),
        ("manifest.json", None, "cut short"),
        ("manifest.json", lambda data: data.replace(b'"files/', b'"../'), "is damaged"),
        ("manifest.json", lambda data: data.replace(b'number": ', b'number": 99'), "newer Hushtrace"),
        ("manifest.json", lambda data: data.replace(b'"key_id": "', b'"key_id": "f'), "under the key"),
    ],
)
def test_a_backup_that_cannot_be_used_is_refused_before_anything_changes(
    taken, new, tmp_path, name, change, cause
):
    path = shutil.copytree(taken[0], tmp_path / "copy") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(BackupError, match=cause):
        restore(new, Folder(tmp_path / "copy"), ANYWAY)
    assert not new.data.exists()
