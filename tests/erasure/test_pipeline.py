"""Erasure against one pipeline: what is dropped, what is kept, and what the money does."""

import random
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from hushtrace.jobs.announcing import Announcer
from hushtrace.jobs.erasure import Erasures, purge, requests
from hushtrace.jobs.holds import Hold, Holds
from hushtrace.jobs.retention import moving
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.sinks.removal import Table
from hushtrace.sinks.store import StoreUnavailable
from tests.pipeline.harness import KEY, Harness
from tests.server.calls import unique

EARLIER = datetime.now(UTC) - timedelta(minutes=10)
MONEY = "sum(cost_usd) AS cost, sum(input_tokens) AS tokens, countIf(usage = 'unavailable') AS unknown"


@pytest.fixture(scope="module")
def harness(tmp_path_factory, clickhouse_url):
    harness = Harness(clickhouse=clickhouse_url, database="erasure", data=tmp_path_factory.mktemp("data"))
    # One pipeline writes here, and the tests on whole servers wait for old parts.
    with (
        patch("hushtrace.jobs.announcing._BATCH_SECONDS", 0),
        patch.object(purge, "old_parts", lambda *_: {}),
    ):
        yield harness


class Tenant:
    def __init__(self, harness):
        self.harness, self.store, self.keyring = harness, harness.store, harness.pipeline.keyring
        self.key = self.keyring.tenant(unique("tenant"))
        self.hash = self.key.tenant_hash
        self.erasures = Erasures(self.store, Announcer(self.store, harness.pipeline))

    def event(self, kind, run_id, user=None, at=EARLIER, **fields):
        named = {"subject_hash": self.key.subject(user)} if user else {}
        return {"event": kind, "tenant_hash": self.hash, "run_id": run_id, "time": at} | named | fields

    def call(self, run_id, span, user=None, answer=None, **fields):
        """A model call's start and its end."""
        fields |= {"span_id": f"{span:016x}", "model": "gpt-4o"}
        ending = {"usage": {"input_tokens": 100 + span, "output_tokens": 7}, "response_id": answer}
        return [
            self.event("model_call_started", run_id, user, **fields),
            self.event("model_call_completed", run_id, user, **fields, **ending),
        ]

    def start(self, **terms):
        request = requests.Request(**terms)
        job = requests.prepare(self.store, self.keyring, Redactor(self.store.settings), self.hash, request)
        self.erasures.start(*job)
        return job[0].id

    def finish(self, id):
        self.erasures.sweep()
        return self.erasures.receipts.find(id=id)[0]

    def runs(self, *tables):
        sql = " UNION ALL ".join(f"SELECT run_id FROM {t} WHERE tenant_hash = '{self.hash}'" for t in tables)
        return {row["run_id"] for row in self.harness.query(sql)} - {""}

    def shown(self):
        return self.runs("agent_events", "agent_runs", "agent_model_calls", "cost_ledger", "findings")

    def stored(self):
        return self.runs("event_rows", "run_rows", "ledger_rows", "finding_rows")

    def money(self):
        return self.harness.one(f"SELECT {MONEY} FROM cost_ledger WHERE tenant_hash = '{self.hash}'")


@pytest.fixture
def tenant(harness):
    return Tenant(harness)


def test_a_subject_is_hidden_then_removed_and_no_replay_changes_the_money(harness, tenant):
    theirs = [
        *tenant.call("a", 1, "ann", "chatcmpl-0123456789abcdef"),
        *tenant.call("a", 2),
        *tenant.call("a", 3, parent_span_id=f"{2:016x}"),
        *tenant.call("child", 4, parent_run_id="a"),
        *tenant.call("grandchild", 5, parent_run_id="child"),
    ]
    harness.send(*theirs, *tenant.call("b", 6, "bob"))
    before = tenant.money()
    id = tenant.start(subjects=["ann"])
    assert (tenant.shown(), tenant.money()) == ({"b"}, before)
    assert tenant.stored() == {"a", "b", "child", "grandchild"}
    receipt = tenant.finish(id)
    assert (receipt.complete, receipt.runs, receipt.line("event_rows").removed) == (True, 3, 10)
    harness.restart()
    for event in random.Random(7).sample(theirs, len(theirs)):
        harness.send(event)
    assert (tenant.stored(), tenant.money()) == ({"b"}, before)
    days = harness.query(f"SELECT time FROM cost_ledger WHERE tenant_hash = '{tenant.hash}' AND run_id = ''")
    assert {row["time"].time().isoformat() for row in days} == {"00:00:00"}


def test_late_calls_are_charged_once_and_a_late_root_reopens_the_job(harness, tenant):
    started, ended = tenant.call("a", 1, "ann", "chatcmpl-aaaaaaaaaaaaaaaa")
    harness.send(started, *tenant.call("nameless", 2, parent_span_id=f"{9:016x}"))
    id = tenant.start(subjects=["ann"])
    assert tenant.finish(id).complete
    # The root only wraps the call below it.
    late = [ended, *tenant.call("a", 3), *tenant.call("nameless", 9, "ann")]
    for _ in range(2):
        harness.send(*late)
        assert (tenant.money()["tokens"], tenant.money()["unknown"]) == (101 + 102 + 103, 0)
    assert (tenant.shown(), tenant.stored()) == (set(), {"nameless"})
    assert tenant.erasures.receipts.find(id=id)[0].state == "pending"
    assert tenant.finish(id).complete
    harness.send(late[-1])
    assert (tenant.stored(), tenant.money()["tokens"]) == (set(), 306)


def test_later_activity_is_recorded_unless_it_is_blocked(harness, tenant):
    tenant.start(subjects=["ann"])
    tenant.start(subjects=["bob"], block=True)
    later = datetime.now(UTC) + timedelta(seconds=1)
    harness.send(*tenant.call("a", 1, "ann", at=later), *tenant.call("b", 2, "bob", at=later))
    harness.send(*tenant.call("b", 3, at=later))
    assert (tenant.stored(), tenant.money()["tokens"]) == ({"a"}, 306)


def test_a_tenant_goes_whole_with_runs_that_were_open_or_ahead_of_the_clock(harness, tenant):
    other, ahead = Tenant(harness), EARLIER + timedelta(days=900)
    events = [*tenant.call("open", 1), tenant.event("run_finished", "done")]
    events.append(tenant.event("run_finished", "ahead", at=ahead))
    harness.send(*events, *other.call("open", 1))
    id = tenant.start(everything=True)
    assert tenant.shown() == set()
    now = datetime.now(UTC)
    harness.send(*tenant.call("open", 2, at=now), *tenant.call("new", 3, at=now))
    assert tenant.finish(id).complete
    harness.send(*events)
    assert (tenant.stored(), other.stored(), tenant.money()["tokens"]) == ({"new"}, {"open"}, 306)


def test_a_hold_keeps_data_hidden_until_it_is_released(harness, tenant):
    harness.send(*tenant.call("a", 1, "ann"), *tenant.call("b", 2, "bob"))
    terms = {"scope": "subject", "reason": "case 12", "placed_at": EARLIER, "placed_by": "admin"}
    hold = Hold(id="h", tenant_hash=tenant.hash, subjects=[tenant.key.subject("ann")], **terms)
    Holds(tenant.store).place(hold)
    receipt = tenant.finish(tenant.start(subjects=["ann", "bob"]))
    assert (receipt.state, [note.reason for note in receipt.holds]) == ("held", ["case 12"])
    assert (tenant.shown(), tenant.stored()) == (set(), {"a"})
    Holds(tenant.store).release(hold)
    tenant.erasures.reopen_held()
    assert tenant.erasures.receipts.find(id=receipt.id)[0].state == "pending"
    assert tenant.finish(receipt.id).complete
    assert tenant.stored() == set()
    assert not harness.query(f"SELECT 1 FROM control WHERE value LIKE '%{hold.subjects[0]}%'")


def test_a_failing_store_or_a_missing_key_is_never_success(harness, tenant):
    stranger = Keyring(KEY + "?").tenant().subject("ann")
    harness.send(*tenant.call("a", 1, "ann"), *tenant.call("b", 2, subject_hash=stranger))
    id = tenant.start(subjects=["ann"])
    with patch.object(Table, "remove", side_effect=StoreUnavailable("down")), pytest.raises(StoreUnavailable):
        tenant.erasures.sweep()
    assert tenant.erasures.receipts.find(id=id)[0].state == "failed"
    with patch.object(Table, "remove"):
        assert tenant.finish(id).state == "pending"
    receipt = tenant.finish(id)
    assert (receipt.state, receipt.missing_keys) == ("incomplete", [stranger[2:8]])
    assert tenant.finish(tenant.start(subjects=[stranger])).complete
    assert tenant.stored() == set()


def test_a_user_whose_own_id_looks_like_a_pseudonym_is_found(harness, tenant):
    id = "sha256:" + "ab" * 32
    harness.send(*tenant.call("keyed", 1, id), *tenant.call("as-given", 2, subject_hash=id))
    tenant.start(subjects=[id])
    assert tenant.shown() == set()


def test_a_run_that_names_two_users_stays_where_erasure_finds_both(harness, tenant):
    harness.send(*tenant.call("two", 1, "ann"), *tenant.call("two", 2, "bob"), *tenant.call("none", 3))
    harness.send(*tenant.call("one", 4, "ann"), *tenant.call("one", 5))
    due = moving.due(tenant.store, f"tenant_hash = '{tenant.hash}'")
    assert set(due["run_id"].to_pylist()) == {"none", "one"}


def test_a_block_spans_a_later_rotation(harness, tenant):
    tenant.start(subjects=["ann"], block=True)
    tenant.keyring.hold(tenant.keyring.new_secret(), [])
    tenant.erasures.sweep()
    renamed = tenant.keyring.by_hash(tenant.hash).subject("ann")
    assert renamed != tenant.key.subject("ann")
    harness.send(*tenant.call("a", 1, subject_hash=renamed, at=datetime.now(UTC)))
    assert tenant.stored() == set()
