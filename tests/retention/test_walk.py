"""Data goes from hot to the archive to gone, as the job's clock moves."""

import pytest

from hushtrace.jobs.holds import Hold, Holds
from hushtrace.jobs.retention.policy import EVERYONE, Policy, PolicyError
from hushtrace.jobs.stores import EXPIRES_WITH, stores
from hushtrace.queries import Scope, export
from hushtrace.queries.diff import compare
from hushtrace.sinks.control import Control
from tests.retention.conftest import day, run


def test_a_run_goes_from_hot_to_archive_to_gone_and_no_replay_changes_that(world):
    events = run("a", world.tenant) + run("ahead", world.tenant, day(900))
    everything = ["a"] * 5 + ["ahead"] * 5

    def replay():
        world.restart()
        world.send(*events)

    def words():
        return "private words" in repr(world.query("SELECT * FROM event_rows"))

    world.send(*events)
    shown, exported = world.show("a"), export.page(world.store, Scope(world.tenant))
    assert not world.retain(6).removed
    assert words()

    world.retain(8)
    replay()
    assert (words(), world.hot(), world.archived(), world.spent()) == (False, everything, [], 2)
    assert dict(
        world.one("SELECT attributes FROM event_rows WHERE event_id = 'e2' LIMIT 1")["attributes"]
    ) == {"n": "3"}

    assert world.retain(31, dry_run=True).archived_events == 10
    assert world.hot() == everything
    world.retain(31)
    replay()
    assert (world.hot(), world.archived(), world.spent()) == ([], everything, 2)
    assert world.show("a") == shown
    assert export.page(world.store, Scope(world.tenant)) == exported
    assert not compare(world.store, world.show("a"), world.show("ahead"), []).diff.differences

    assert world.retain(366).expired_runs == 2
    replay()
    assert world.hot() == world.hot("run_rows") == world.hot("archive_rows") == world.archived() == []
    assert {row["run_id"] for row in world.query("SELECT run_id FROM ledger_rows")} == {""}
    assert (world.show("a"), world.spent()) == (None, 2)

    world.retain(2558 + 900)
    replay()
    assert world.hot("ledger_rows") == []


def test_a_run_that_straddles_the_cutoff_stays_whole_and_terms_are_by_tenant(world):
    policy, other = Policy(world.store), world.tenant + "0"
    policy.change(world.tenant, "traces", 10, None, "contract")
    policy.save(world.tenant, "traces")
    long = run("long", world.tenant, day(-20))[:4] + run("long", world.tenant, day(-5))[4:]
    world.send(*long, *run("old", world.tenant, day(-11)), *run("theirs", other, day(-11)))
    world.retain(0)
    assert world.hot() == ["long"] * 5 + ["theirs"] * 5
    assert [row["run_id"] for row in world.query("SELECT run_id FROM cost_ledger ORDER BY 1")] == [
        "",
        "long",
        "theirs",
    ]


def test_a_late_event_updates_an_archived_run_and_follows_it(world):
    events = run("a", world.tenant, day(-1))
    world.send(*events[:2], *events[3:])
    world.retain(30)
    world.restart()
    world.send(events[2])
    shown = world.show("a")
    assert (world.hot(), shown.tool_calls, shown.model_calls, shown.cost_usd, world.spent()) == (
        ["a"],
        1,
        1,
        1,
        1,
    )
    assert [span.state for span in shown.spans] == ["ok", "completed", "completed"]
    world.retain(31)
    assert (world.hot(), world.archived(), world.show("a")) == ([], ["a"] * 5, shown)


def test_a_hold_keeps_a_run_hot_and_is_reported(world):
    world.send(*run("held", world.tenant), *run("free", world.tenant))
    placed = {"reason": "a dispute", "placed_at": day(0), "placed_by": "root"}
    hold = Hold(id="h", tenant_hash=world.tenant, scope="run", run_id="held", **placed)
    Holds(world.store).place(hold)
    report = world.retain(400)
    assert (report.holds, report.held_runs, report.expired_runs) == ([hold.id], 1, 1)
    assert (world.hot(), world.archived()) == (["held"] * 5, [])
    assert "private words" in repr(world.query("SELECT * FROM event_rows"))


def test_diagnostics_and_audit_expire_and_what_is_in_force_does_not(world):
    control = Control(world.store)
    control.put("quota", {"q": {"tenant_hash": world.tenant, "subject": "s:someone"}})
    control.put("alert", {"a": {"revision": "live"}})
    control.put("episode", {"live": {"number": 1}, "deleted": {"number": 1}})
    control.put("webhook", {"msg_1": {"attempts": 1}})
    control.audit("root", "content.read", world.tenant, run_id="a")
    world.pipeline.write(world.pipeline.intake.lines(b"not JSON", "test"))
    world.retain(400)
    left = control.read("quota", "episode", "webhook")
    assert {kind: list(rows) for kind, rows in left.items()} == {
        "quota": ["q"],
        "episode": ["live"],
        "webhook": [],
    }
    assert not world.query("SELECT * FROM dead_letters")
    assert [entry.detail.get("run_id") for entry in control.audit_log(world.tenant, None, None, 9)] == [None]
    world.retain(1100)
    assert not control.audit_log(world.tenant, None, None, 9)


def test_every_store_says_what_it_expires_with(_world):
    assert {place.name for place in stores(_world.store)} <= EXPIRES_WITH.keys()


@pytest.mark.parametrize(
    ("purpose", "days", "hot_days"),
    [
        ("traces", 10, 11),
        ("traces", None, 400),
        ("traces", 3000, None),
        ("ledger", 30, None),
        ("audit", 9, 1),
    ],
)
def test_terms_that_make_no_sense_are_refused(_world, purpose, days, hot_days):
    with pytest.raises(PolicyError):
        Policy(_world.store).change(EVERYONE, purpose, days, hot_days, "contract")
