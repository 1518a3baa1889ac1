from datetime import UTC, datetime, timedelta

import pytest

from hushtrace.privacy.keys import Keyring, agent_keyring
from tests.server.calls import bearer, eventually, unique
from tests.services.server import KEY


def status_for(server, issued):
    return server.http.get("/api/v1/status", headers=bearer(issued))


def test_a_token_works_until_it_is_revoked_and_both_are_audited(server):
    tenant = unique("t")
    issued = server.token("viewer", tenant=tenant, name="dashboard")
    status = status_for(server, issued).json()
    assert (status["role"], status["tenant"], status["dead_letters"]) == ("viewer", tenant, None)
    assert [token["name"] for token in server.get("tokens", tenant=tenant)] == ["dashboard"]
    server.http.delete(f"/api/v1/tokens/{issued['id']}").raise_for_status()
    assert (status_for(server, issued).status_code, server.get("tokens", tenant=tenant)) == (401, [])
    audited = [(e["actor"], e["action"], e["detail"]["token"]) for e in server.get("audit", tenant=tenant)]
    assert audited == [("root", "token.revoke", issued["id"]), ("root", "token.create", issued["id"])]
    assert server.get("audit", tenant=tenant, until="2020-01-01T00:00:00Z") == []


def test_a_token_expires(server):
    issued = server.token("viewer", expires_at=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    eventually(lambda: status_for(server, issued).status_code == 401)
    assert datetime.now(UTC) >= datetime.fromisoformat(issued["expires_at"])


def test_the_store_holds_no_secret(server):
    issued = server.token("ingest", tenant=unique("t"))
    stored = str(server.sql("SELECT * FROM control") + server.sql("SELECT * FROM audit_log"))
    assert issued["id"] in stored
    assert not [secret for secret in (issued["token"], issued["key"], KEY) if secret in stored]


def test_only_a_bound_ingest_token_comes_with_its_tenants_key(server):
    key = agent_keyring(server.token("ingest", tenant="acme")["key"])
    assert key.tenant().subject("user-17") == Keyring(KEY).tenant("acme").subject("user-17")
    assert server.token("ingest")["key"] is server.token("viewer", tenant="acme")["key"] is None


def test_a_bound_admin_issues_only_bound_tokens(server):
    admin = server.token("admin", tenant=unique("t"))
    issued = server.http.post("/api/v1/tokens", json={"role": "admin"}, headers=bearer(admin)).json()
    assert issued["tenant_hash"] == admin["tenant_hash"]


@pytest.mark.parametrize(
    "value",
    [
        "'hunter2'",
        r"'it\'s hunter2'",
        "'it''s hunter2'",
        '"hunter2"',
        "$x$it's hunter2$x$",
        "‘hunter2’",
        "'hunter2",
        "1 -- it's\n, 'hunter2'",
        "1 /* /* nested */ it's */, 'hunter2'",
        "1 /* a */, '*/ hunter2'",
    ],
)
def test_sql_is_audited_without_its_literals_even_if_it_fails(server, value):
    name = unique("column").replace("-", "_")
    server.http.post("/api/v1/sql", json={"query": f"SELECT 1 AS {name}, {value}"})
    [query] = [entry["detail"]["query"] for entry in server.get("audit") if name in str(entry)]
    assert "hunter2" not in query


def test_sql_values_arrive_whole(server):
    query = "SELECT toDecimal128('12345678901234.000000000000000001', 18) a, toDecimal128(100, 18) b, toDecimal128('1e-9', 18) c"  # noqa: E501
    assert server.sql(query) == [{"a": "12345678901234.000000000000000001", "b": "100", "c": "0.000000001"}]


@pytest.mark.parametrize(
    ("route", "given", "named"),
    [
        ("GET runs", {"params": {"since": "hunter2"}}, "since"),
        ("GET runs", {"params": {"limit": "hunter2", "subject": "hunter2"}}, "limit"),
        ("GET costs", {"params": {"by": "hunter2"}}, "model"),
        ("GET runs/hunter2", {}, "run"),
        ("POST tokens", {"json": {"role": "hunter2"}}, "role"),
        ("POST tokens", {"json": {"role": "admin", "hunter2": "acme"}}, "body"),
        ("POST tokens", {"json": {"role": "admin", "expires_at": "2020-01-01T00:00:00Z"}}, "expires_at"),
        ("POST tokens", {"content": '{"hunter2', "headers": {"Content-Type": "application/json"}}, "JSON"),
    ],
)
def test_a_bad_request_is_explained_but_neither_echoed_nor_logged(server, route, given, named):
    method, path = route.split()
    reply = server.http.request(method, f"/api/v1/{path}", **given)
    assert reply.is_client_error and named in reply.json()["detail"]
    assert "hunter2" not in reply.text + server.log.read_text()


def test_the_api_is_described_without_pages_that_load_outside_scripts(server):
    assert "/v1/events" in server.get("openapi.json")["paths"]
    assert server.http.get("/docs").status_code == server.http.get("/redoc").status_code == 404
