"""One embedded server, whose key is in its data folder, through two rotations."""

import json
import stat

import pytest

from hushtrace.privacy.keys import Keyring
from tests.server.calls import bearer, event, eventually, lines, run_ids, send, unique
from tests.services.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keys"), key=None) as server:
        yield server


def post(server, route, **body):
    return server.http.post(f"/api/v1/{route}", json=body).raise_for_status().json()


def pseudonym(server, tenant, user):
    """As an agent that starts now would make it."""
    return Keyring(server.settings.key).tenant(tenant).subject(user)


def record(server, tenant, run_id, user, **fields):
    sent = event(run_id, subject_hash=pseudonym(server, tenant, user), **fields)
    send(server, lines(sent), tenant).raise_for_status()


def spans(server, tenant, trace, numbers, user="alice"):
    given = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", "user.id": user}
    given |= {"gen_ai.tool.call.arguments": '{"q": 1}', "gen_ai.tool.call.result": "none"}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in given.items()]
    made = [
        {"traceId": trace * 32, "spanId": f"{n:016x}", "parentSpanId": "f" * 16, "attributes": attributes}
        | {"name": "look", "startTimeUnixNano": 179 * 10**16 + n * 10**9}
        | {"endTimeUnixNano": 179 * 10**16 + n * 10**9 + 1000}
        for n in numbers
    ]
    request = {"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}
    server.http.post("/v1/traces", json=request, headers={"X-Hushtrace-Tenant": tenant}).raise_for_status()


def test_a_replay_after_rotation_splits_no_run_and_charges_nothing(server):
    tenant = unique("acme")
    body = lines(event("bob@example.com", response_id="bob@example.com"))
    send(server, body, tenant).raise_for_status()
    before = server.get("runs", tenant=tenant), server.get("costs", tenant=tenant)
    assert before[0][0]["run_id"].startswith("d:")
    post(server, "keys")
    send(server, body, tenant).raise_for_status()
    assert (server.get("runs", tenant=tenant), server.get("costs", tenant=tenant)) == before
    assert server.get("runs/bob@example.com", tenant=tenant)["run_id"] == before[0][0]["run_id"]


def test_an_open_run_keeps_its_key_and_a_new_run_gets_the_new_one(server):
    tenant = unique("acme")

    def foreign(number):
        sent = event("foreign", step=number, argument_digest="sha256:aa")
        send(server, lines(sent), tenant).raise_for_status()

    spans(server, tenant, "a", [1])
    foreign(1)
    made = post(server, "keys")
    spans(server, tenant, "a", [2])
    foreign(2)
    server.restart()
    spans(server, tenant, "a", [3])
    spans(server, tenant, "b", [1])
    foreign(3)
    rows = server.sql(
        f"""SELECT run_id, count() AS n, groupUniqArray(substring(argument_digest, 3, 6)) AS keys
        FROM agent_events WHERE run_id IN ('{"a" * 32}', '{"b" * 32}', 'foreign') GROUP BY 1 ORDER BY 1"""
    )
    old, new = [made["previous"]], [made["id"]]
    assert [(row["n"], row["keys"]) for row in rows] == [(3, old), (1, new), (3, old)]


def test_look_ups_and_quotas_span_keys(server):
    tenant, terms = unique("acme"), {"period": "month", "measure": "tokens", "mode": "enforce"}
    old = pseudonym(server, tenant, "alice")
    record(server, tenant, "before", "alice")
    record(server, tenant, "other", "bob")
    post(server, "quotas", tenant=tenant, subject="alice", limit=10**6, **terms)
    post(server, "quotas", tenant=tenant, each_subject=True, limit=10**6, **terms)
    post(server, "keys")
    new = pseudonym(server, tenant, "alice")
    record(server, tenant, "after", "alice")
    assert new != old
    for asked in ("alice", old, new):
        assert run_ids(server, tenant=tenant, subject=asked) == {"before", "after"}
    post(server, "quotas", tenant=tenant, subject="alice", limit=10**7, **terms)
    assert [quota["spent"] for quota in server.get("quotas", tenant=tenant)] == ["1952", "1952"]
    told = server.http.get("/api/v1/guard", headers=bearer(server.token("ingest", tenant=tenant))).json()
    by_owner = {quota["subject"]: quota["spent"] for quota in told["quotas"]}
    assert {by_owner[owner][who] for who in (old, new) for owner in (who, "*")} == {"1952"}


def test_retiring_is_refused_while_data_needs_the_key_and_forcing_it_is_reported(server):
    tenant, key_id = unique("acme"), post(server, "keys")["id"]
    secret = server.settings.key
    record(server, tenant, "stranded", "alice")
    retire = f"/api/v1/keys/{key_id}/retire"
    assert "current key" in server.http.post(retire, json={}).json()["detail"]
    post(server, "keys")
    refused = server.http.post(retire, json={})
    assert (refused.status_code, "1 stored run" in refused.text) == (409, True)
    assert server.get("status")["missing_keys"] == {}

    post(server, f"keys/{key_id}/retire", force=True)
    assert list(server.get("status")["missing_keys"].values()) == [[key_id]]
    assert {key["id"]: key["state"] for key in server.get("keys")}[key_id] == "retired"
    assert secret not in server.settings.old_keys
    assert [entry["action"] for entry in server.get("audit", limit=2)] == ["key.retire", "key.rotate"]


def test_no_secret_is_in_the_store_or_readable_by_others(server):
    assert post(server, "keys")["key"] is None
    stored = json.dumps([server.sql(f"SELECT * FROM {table}") for table in ("control", "audit_log")])
    for key in (server.settings.key, *server.settings.old_keys):
        assert not [part for part in key.split("_") if len(part) > 6 and part in stored]
    for name in ("key", "old_keys"):
        assert stat.S_IMODE((server.settings.data / name).stat().st_mode) == 0o600


def test_an_erasure_and_a_hold_cover_pseudonyms_of_later_keys(server):
    tenant = unique("acme")
    spans(server, tenant, "c", [1], "alice")
    spans(server, tenant, "d", [1], "bob")
    post(server, "holds", tenant=tenant, subject="bob", reason="case 1")
    post(server, "erasures", tenant=tenant, subjects=["alice"])
    post(server, "keys")
    spans(server, tenant, "c", [1], "alice")
    spans(server, tenant, "e", [1], "alice")
    spans(server, tenant, "9", [1], "bob")
    assert run_ids(server, tenant=tenant) == {"d" * 32, "9" * 32}
    [hold] = server.get("holds", tenant=tenant)
    assert pseudonym(server, tenant, "bob") in hold["subjects"]


@pytest.mark.parametrize(
    ("route", "body"),
    [("erasures", {"everything": True}), ("holds", {"reason": "1"}), ("exports/subject", {"subject": "ann"})],
)
def test_a_misspelt_tenant_is_refused(server, route, body):
    assert server.http.post(f"/api/v1/{route}", json=body | {"tenant": "acmee"}).status_code == 404


def test_a_subjects_export_has_all_their_data_and_goes_with_them(server):
    tenant = unique("acme")
    loop = {"argument_digest": "sha256:aa", "result_digest": "sha256:bb"}
    for step in range(8):
        record(server, tenant, "hers-1", "alice@example.com", step=step, **loop)
    post(
        server,
        "quotas",
        tenant=tenant,
        subject="alice@example.com",
        period="day",
        measure="tokens",
        limit=10**9,
    )
    post(server, "keys")
    record(server, tenant, "hers-2", "alice@example.com")
    send(server, lines(event("her-helper", parent_run_id="hers-2")), tenant).raise_for_status()
    record(server, tenant, "his", "bob")
    record(server, unique("other"), "elsewhere", "alice@example.com")
    post(server, f"findings/{server.get('findings', tenant=tenant)[0]['id']}/review", verdict="right")

    assert server.http.post("/api/v1/exports/subject", json={"subject": "alice"}).status_code == 422
    first = post(server, "exports/subject", tenant=tenant, subject="alice@example.com")
    made = post(server, "exports/subject", tenant=tenant, subject="alice@example.com")
    document = server.get(f"exports/{made['id']}")
    assert {run["run_id"] for run in document["stores"]["run_rows"]} == {"hers-1", "hers-2", "her-helper"}
    expected = {"event_rows": 10, "ledger_rows": 10, "finding_rows": 1, "review_rows": 1, "control": 1}
    assert document["counts"].items() >= (expected | {"exports": 1}).items()
    assert "export.subject" in [entry["action"] for entry in document["stores"]["audit_log"]]
    assert "alice" not in json.dumps([server.sql(f"SELECT * FROM {t}") for t in ("audit_log", "export_rows")])

    his = post(server, "exports/subject", tenant=tenant, subject="bob")
    everyone = post(server, "exports/runs", tenant=tenant)
    assert len(server.get(f"exports/{everyone['id']}")["resourceSpans"]) == 4
    post(server, "erasures", tenant=tenant, subjects=["alice@example.com"])
    assert [kept["id"] for kept in server.get("exports", tenant=tenant)] == [his["id"]]
    assert server.http.get(f"/api/v1/exports/{first['id']}").status_code == 404
    folder = server.settings.data / "exports"
    eventually(lambda: [file.parent.name for file in folder.glob("*/*")] == [his["id"]])
