from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from hushtrace.jobs import subject_access
from hushtrace.jobs.rotation import Keys
from hushtrace.jobs.stores import stores
from hushtrace.privacy.keys import Keyring
from hushtrace.processors.pipeline import Pipeline
from hushtrace.schemas.fixtures import Upload
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.archive import Archive
from hushtrace.sinks.exports import Exports, Overtaken
from hushtrace.sinks.removal import Table, Targets, pairs
from hushtrace.sinks.store import Store
from hushtrace.sinks.vault import Vault
from tests.server.calls import event, lines

TENANT = "t:" + "1" * 16


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Store.open(Settings(data=tmp_path_factory.mktemp("exports"), key="k" * 32))) as store:
        yield store


def files(store):
    return [file.parent.name for file in store.settings.data.glob("exports/*/*")]


def test_every_store_answers_and_archived_events_come_once(store):
    pipeline = Pipeline(store, store.settings)
    pipeline.write(pipeline.intake.lines(lines(event("cold"), event("moving")), "test", TENANT))
    Archive(store).add(store.arrow("SELECT * FROM event_rows"))
    Table(store, "event_rows").remove(Targets(runs=pairs([(TENANT, "cold")])))
    sealed = Upload.model_construct(
        tenant_hash=TENANT, run_id="cold", subject_hash="h:1", fixture="f", sealed=b"x"
    )
    Vault(store).write([sealed])
    held = subject_access.gather(store, TENANT, ["h:1"], ["cold", "moving"])["stores"]
    assert list(held) == [place.name for place in stores(store)]
    runs = [[row["run_id"] for row in held[name]] for name in ("event_rows", "archive", "vault")]
    assert runs == [["moving"], ["cold"], ["cold"]]


def test_an_export_lasts_seven_days_and_a_stray_file_goes_at_once(store):
    exports, now = Exports(store), datetime.now(UTC)
    kept = exports.add("subject", TENANT, b"{}", [], ["h:1"])
    (stray := store.settings.data / "exports" / ("0" * 16)).mkdir()
    (stray / "export.json").write_text("{}")
    exports.expire(now + timedelta(days=6))
    assert (files(store), exports.listed(TENANT)) == ([kept.id], [kept])
    exports.expire(now + timedelta(days=7, minutes=1))
    assert (files(store), store.query("SELECT * FROM export_rows")) == ([], [])


def test_an_export_that_an_erasure_overtook_leaves_nothing(store):
    with pytest.raises(Overtaken):
        Exports(store).add("subject", TENANT, b"{}", ["no-longer-stored"])
    assert (files(store), store.query("SELECT * FROM export_rows")) == ([], [])


def test_a_key_from_the_environment_is_handed_over_and_nothing_changes_until_it_is_set(store):
    keyring = Keyring.load(store.settings)
    keys = Keys(store, keyring, store.settings)
    made = keys.rotate("root")
    assert [(key.id, key.state) for key in keys.listed()] == [(made.previous, "current"), (made.id, "issued")]
    assert not (store.settings.data / "key").exists()
    settings = store.settings.model_copy(update={"key": made.key})
    keys = Keys(store, Keyring.load(settings), settings)
    assert [(key.id, key.state) for key in keys.listed()] == [(made.id, "current"), (made.previous, "held")]
    assert keys.retire("root", made.previous).key.state == "retired"
