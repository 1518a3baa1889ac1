import gzip
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from hushtrace.privacy.keys import Keyring
from hushtrace.server.bodies import MAX_BYTES
from hushtrace.server.gateway import MAX_ERRORS, MAX_LINES
from tests.server.calls import bearer, event, lines, run_ids, send, unique
from tests.services.server import KEY


def streamed_zstd(body):
    return zstandard.ZstdCompressor(write_content_size=False).compress(body)


PACKERS = [("gzip", gzip.compress), ("zstd", zstandard.compress), ("zstd", streamed_zstd)]


@pytest.mark.parametrize(("encoding", "pack"), [("identity", bytes), *PACKERS])
def test_events_are_readable_once_acknowledged_and_stored_once(server, encoding, pack):
    tenant = unique("Société 東京")
    for _ in range(2):
        reply = send(server, pack(lines(event("a/b"))), tenant, Content_Encoding=encoding)
        assert reply.json() == {"accepted": 1, "rejected": 0, "errors": []}
    assert run_ids(server, tenant=tenant) == {"a/b"}
    assert "invoice.list" in str(server.get("runs/a/b", tenant=tenant))
    [cost] = server.get("costs", tenant=tenant, by="tenant")
    assert (cost["tenant"], cost["cost_usd"]) == (tenant, "0.0019")


def test_a_bad_line_is_refused_by_number_and_field_and_its_neighbours_are_stored(server):
    tenant, before = unique("t"), server.get("status")["dead_letters"]
    reply = send(server, lines(event("one"), event("two", step="hunter2"), event("three")), tenant)
    assert [(error["line"], error["field"]) for error in reply.json()["errors"]] == [(2, "step")]
    assert "hunter2" not in reply.text
    assert run_ids(server, tenant=tenant) == {"one", "three"}
    assert server.get("status")["dead_letters"] == before + 1


def test_every_refusal_is_counted_though_few_are_listed(server):
    receipt = send(server, b"x\n" * 500).json()
    assert (receipt["rejected"], len(receipt["errors"])) == (500, MAX_ERRORS)


@pytest.mark.parametrize(("encoding", "pack"), [("identity", bytes), *PACKERS])
def test_an_oversized_body_is_refused(server, encoding, pack):
    assert send(server, pack(b" " * (MAX_BYTES + 1)), Content_Encoding=encoding).status_code == 413


def test_limits_hold_without_a_declared_length_and_on_lines_and_api_bodies(server):
    assert send(server, (b" " * 2**20 for _ in range(17))).status_code == 413
    assert send(server, b"x\n" * (MAX_LINES + 1)).status_code == 413
    assert server.http.post("/api/v1/sql", json={"query": " " * 2**20}).status_code == 413
    assert "hushtrace_ingest_held_bytes 0.0" in server.http.get("/metrics").text


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
def test_a_truncated_body_is_refused_whole(server, encoding, pack):
    tenant = unique("t")
    reply = send(server, pack(lines(event("a"), event("b")))[:-3], tenant, Content_Encoding=encoding)
    assert (reply.status_code, run_ids(server, tenant=tenant)) == (400, set())


def test_an_unknown_or_undeclared_encoding_is_refused(server):
    assert send(server, zstandard.compress(lines(event("a")))).status_code == 400
    assert send(server, b"", Content_Encoding="br").status_code == 415


def test_a_bound_token_writes_only_to_its_tenant(server):
    ours, theirs = unique("ours"), unique("theirs")
    forged = event("forged", tenant_hash=Keyring(KEY).tenant(theirs).tenant_hash)
    receipt = send(
        server, lines(event("plain"), forged), **bearer(server.token("ingest", tenant=ours))
    ).json()
    assert (receipt["accepted"], receipt["rejected"]) == (1, 1)
    assert (run_ids(server, tenant=ours), run_ids(server, tenant=theirs)) == ({"plain"}, set())


def test_a_token_names_a_personal_tenant_by_its_pseudonym(server):
    issued = server.token("ingest", tenant="ann@example.com")
    assert issued["tenant"] == Keyring(KEY).tenant("ann@example.com").tenant_hash
    assert "ann@example.com" not in str(server.get("tokens"))


def test_a_foreign_tenant_is_read_by_its_pseudonym(server):
    send(server, lines(event("foreign", tenant_hash="h:00112233445566aa")))
    assert run_ids(server, tenant="h:00112233445566aa") == {"foreign"}


def test_concurrent_requests_are_all_stored_and_counted(server):
    def accepted():
        return float(
            re.search(r"\nhushtrace_events_accepted_total (\S+)", server.http.get("/metrics").text)[1]
        )

    tenant, ids, before = unique("t"), {f"run-{n}" for n in range(40)}, accepted()
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda run: send(server, lines(event(run)), tenant).status_code, ids)) == {200}
    assert run_ids(server, tenant=tenant) == ids
    assert accepted() - before >= len(ids)


def test_a_tenant_named_under_another_key_is_a_conflict(server):
    def register(key):
        named = {"name": "acme", "tenant_hash": Keyring(key).tenant("acme").tenant_hash}
        return server.http.post("/api/v1/tenants", json=named).status_code

    assert (register(KEY), register("another key" * 4)) == (200, 409)
