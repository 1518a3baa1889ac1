import asyncio
import base64
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from types import SimpleNamespace

import orjson
import pytest
from typer.testing import CliRunner

from hushtrace.cli.commands.vault import app as commands
from hushtrace.jobs.holds import Hold, Holds
from hushtrace.jobs.sampling import sample_vault
from hushtrace.jobs.stores import stores
from hushtrace.privacy import sealing
from hushtrace.privacy.credentials import CredentialScrubber
from hushtrace.privacy.sealing import MAX_BYTES, Binding, VaultKey
from hushtrace.producers import Producer
from hushtrace.producers.decorators import tool
from hushtrace.schemas.fixtures import Upload
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.removal import Targets, pairs
from hushtrace.sinks.tombstones import Tombstone, hide
from hushtrace.sinks.topics import ensure_topic
from hushtrace.sinks.vault import Vault, prepare_vault
from tests.producers.test_kafka import read as read_topic
from tests.server.calls import unique
from tests.services.process import HOST, free_ports

API_KEY = "sk-proj-4fQ9xT2mLp8ZkV7wRb3NcY6d"
PNG = b"\x89PNG" + bytes(range(256))
# Past the reach of an excerpt, so that only a fixture holds it.
LONG = "word " * 1000 + "zanzibar"


def one_call(producer, arguments=None, **options):
    with producer.run("agent", **options) as run, run.tool("look", arguments or {"q": 1}) as call:
        call.result("found")
    return run


def indexed(gateway):
    return {row["run_id"] for row in gateway.store.query("SELECT run_id FROM vault_files")}


def uploads(gateway):
    return [
        Upload.model_validate_json(line)
        for line in b"".join(gateway.bodies).replace(b"}{", b"}\n{").splitlines()
    ]


def test_a_run_reads_back_whole_and_in_order_as_it_was_when_recorded(gateway):
    @tool()
    def refund(order):
        raise KeyError(order)

    arguments, reply = {"email": "ann@example.com", "ids": [1]}, {"id": "a", "choices": [{"message": LONG}]}
    with gateway.producer() as producer, producer.run("support", input=LONG) as run:
        with run.model("gpt-4o", arguments=["hello"]) as model:
            model.record(reply)
        for attempt in 1, 2:
            with run.tool("find", arguments, attempt=attempt) as call:
                arguments["ids"].append(attempt + 1)
                call.result(arguments["ids"])
        with suppress(KeyError):
            refund("o-7")
        helper = run.subagent("helper")(lambda task: task.upper())
        helper("go")
        run.result({"answer": 42})
    recording = gateway.read(run)
    whole, asked, first, second, failed = recording["fixtures"]
    assert (whole["kind"], whole["name"], whole["input"], whole["output"]) == (
        "run",
        "support",
        LONG,
        {"answer": 42},
    )
    assert (asked["input"], asked["response"], asked["span_id"]) == (["hello"], reply, model.span_id)
    assert (first["input"], first["output"]) == ({"email": "ann@example.com", "ids": [1]}, [1, 2])
    assert (second["call_id"], second["attempt"], second["output"]) == (first["call_id"], 2, [1, 2, 3])
    assert failed["error"] == {"code": "KeyError", "exception": "builtins.KeyError", "message": "'o-7'"}
    assert recording["missing"] == 0
    [below] = gateway.read(SimpleNamespace(run_id=recording["subagents"][0]))["fixtures"]
    assert (below["input"], below["output"]) == ({"task": "go"}, "GO")


def test_an_unfinished_call_keeps_its_input(gateway):
    with gateway.producer() as producer, producer.run("agent") as run, run.tool("pay", {"sum": 5}):
        assert producer.flush(60)
        assert [(f["input"], f["status"]) for f in gateway.read(run)["fixtures"]] == [
            (None, None),
            ({"sum": 5}, None),
        ]


def test_credentials_media_reasoning_and_streams_are_not_kept(gateway):
    encoded = base64.b64encode(PNG).decode()
    arguments = {
        "note": f"Call +1 415 555 0132 with {API_KEY}",
        "db": {"password": "hunter2", "url": "postgres://app:hunter2@db/x"},
        "headers": [["X-Api-Key", "hunter2"], {"name": "token", "value": "hunter2"}],
        "argv": ["run", "--password", "hunter2"],
        "media": [PNG, encoded, f"see data:image/png;base64,{encoded} here"],
        "max_tokens": 5,
    }
    blocks = [{"type": "thinking", "thinking": "musing"}, {"type": "text", "text": "<think>musing</think>Hi"}]
    # The server has not opted in to reasoning.
    with gateway.producer(capture_reasoning=True) as producer, producer.run("agent") as run:
        with run.model("claude", arguments=arguments) as call:
            call.record({"type": "message", "content": blocks})
            call.result("Hi", reasoning="musing")
        with run.model("gpt-4o") as call:
            call.record({"choices": [{"delta": {"content": "token"}}]})
    _, whole, streamed = gateway.read(run)["fixtures"]
    assert not [secret for secret in (API_KEY, "hunter2", "musing", encoded[:40]) if secret in str(whole)]
    assert (whole["input"]["note"], whole["input"]["max_tokens"]) == (
        "Call +1 415 555 0132 with [api_key]",
        5,
    )
    stand_in = whole["input"]["media"][0]
    assert stand_in.startswith("[media image/png;260 d:")
    assert whole["input"]["media"][1:] == [stand_in, f"see {stand_in} here"]
    assert (streamed["response"], streamed["omitted"]) == (None, {"response": "streamed"})


@pytest.mark.parametrize("shift", [-40, -20, -1, 0])
def test_a_credential_is_scrubbed_wherever_a_long_text_is_cut(shift):
    before, after = "a " * (1 << 17), " b" * 9
    before = before[-len(before) - shift :] if shift else before
    assert CredentialScrubber(Settings()).clean(before + API_KEY + after, None) == f"{before}[api_key]{after}"


def test_reasoning_is_kept_when_both_sides_opt_in(gateway, monkeypatch):
    monkeypatch.setattr(gateway.services.redactor, "keeps_reasoning", True)
    for opted, kept in (True, "musing"), (False, None):
        with gateway.producer(capture_reasoning=opted) as p, p.run("agent") as run, run.model("m") as call:
            call.record({"reasoning_content": "musing"})
            call.result("Hi", reasoning="musing")
        fixture = gateway.read(run)["fixtures"][1]
        assert (fixture["reasoning"], fixture["response"].get("reasoning_content")) == (kept, kept)


def test_nothing_outside_the_agent_holds_plain_text_and_no_agents_key_opens_it(gateway, kafka):
    gateway.bodies.clear()
    direct = {"kafka": kafka, "topic": unique("vault")}
    asyncio.run(ensure_topic(Settings(**direct)))
    with gateway.producer(**direct) as producer:
        run = one_call(producer, LONG)
        assert producer.flush(60)
    events = [line for _, line in asyncio.run(read_topic(direct))]
    [pointer] = [e["fixture"] for e in map(orjson.loads, events) if "requested" in e["event"]]
    [upload] = [upload for upload in uploads(gateway) if upload.fixture == pointer]
    files = [path.read_bytes() for path in (gateway.store.settings.data / "vault").rglob("*.sealed")]
    assert base64.b64encode(upload.sealed) in b"".join(files)
    assert b"zanzibar" not in b"".join([*events, *gateway.bodies, *files, upload.sealed])
    binding, key = Binding(upload.tenant_hash, run.run_id, upload.fixture), gateway.services.vault.key
    assert b"zanzibar" in key.open(upload.sealed, binding)
    for secret in gateway.agent["key"], gateway.agent["token"], key.public:
        assert VaultKey(secret).open(upload.sealed, binding) is None
    for field in Binding._fields:
        assert key.open(upload.sealed, binding._replace(**{field: "other"})) is None
    assert Settings.load(data=gateway.store.settings.data).vault_key is None
    assert (gateway.store.settings.data / "vault_key").stat().st_mode & 0o777 == 0o600


def test_only_the_content_role_reads_and_each_read_is_audited(gateway):
    ingest = gateway.token("ingest", tenant="acme")
    with gateway.producer(token=ingest["token"]) as producer:
        run = one_call(producer, {"q": "quokka"})
        assert producer.flush(60)
        foreign = one_call(producer, tenant="other")
        producer._fixture_buffer.flush(60)
        assert (producer.fixture_stats().rejected, foreign.run_id in indexed(gateway)) == (4, False)
    route, ours = f"fixtures/{run.run_id}", gateway.token("content", tenant="acme")
    assert gateway.http.get(f"/api/v1/{route}").status_code == 403
    assert gateway.get(route, gateway.token("content", tenant="other")).status_code == 404
    assert "quokka" in gateway.get(route, ours).text
    reads = [e for e in gateway.http.get("/api/v1/audit").json() if e["detail"].get("run_id") == run.run_id]
    assert [(entry["actor"], entry["action"]) for entry in reads] == [(ours["id"], "content.read")]
    assert gateway.store.query("SELECT 1 FROM agent_events WHERE input_excerpt LIKE '%quokka%'")
    viewer = gateway.token("viewer")
    for route in (
        "runs",
        f"runs/{run.run_id}",
        "export",
        "findings",
        "sample",
        f"diff/{run.run_id}?other={run.run_id}",
    ):
        assert "quokka" not in gateway.get(route, viewer).raise_for_status().text
    shown = CliRunner().invoke(
        commands,
        ["vault", "show", run.run_id],
        env={"HUSHTRACE_URL": gateway.agent["url"], "HUSHTRACE_TOKEN": ours["token"]},
    )
    assert 'tool look: ok\n  input     {"q": "quokka"}\n  output    found' in shown.output


def test_a_value_past_the_limit_is_named_and_counted(gateway):
    with gateway.producer() as producer:
        run = one_call(producer, "x " * MAX_BYTES)
    call = gateway.read(run)["fixtures"][1]
    assert (call["omitted"], call["output"]) == ({"input": "too large"}, "found")
    assert producer.stats().invalid_values == 1


def test_without_a_server_memory_stays_bounded_and_drops_are_counted(gateway):
    producer = gateway.producer(url=f"http://{HOST}:{free_ports(1)[0]}", buffer_bytes=1 << 17)
    for _ in range(40):
        one_call(producer, os.urandom(9000).hex(" "))
    stats = producer.fixture_stats()
    assert stats.dropped > 0 and stats.buffered_bytes <= 1 << 17
    assert not producer.close(0)


def test_fixtures_are_refused_by_a_lower_level_and_withheld_from_another_key(gateway, monkeypatch, caplog):
    with gateway.producer(vault_public_key=VaultKey("another").public) as producer:
        run = one_call(producer)
        assert not producer.flush()
    assert (gateway.read(run)["fixtures"], gateway.read(run)["missing"]) == ([], 4)
    monkeypatch.setattr(gateway.services, "settings", Settings(capture="summary"))
    with gateway.producer() as producer:
        assert one_call(producer).run_id not in indexed(gateway)
    assert producer.fixture_stats().rejected == 4
    assert "HUSHTRACE_VAULT_PUBLIC_KEY" in caplog.text and "HUSHTRACE_CAPTURE is not" in caplog.text


def test_a_wrong_set_up_fails_at_the_start(gateway, monkeypatch, tmp_path):
    with pytest.raises(ConfigurationError, match="HUSHTRACE_URL"):
        Producer(capture="fixture", key=gateway.agent["key"], token="t", transport=list)
    with pytest.raises(ConfigurationError, match="HUSHTRACE_VAULT_KEY"):
        prepare_vault(Settings(capture="fixture", clickhouse=f"http://{HOST}", data=tmp_path))
    with pytest.raises(ConfigurationError, match="of its own"):
        prepare_vault(Settings(vault_key=gateway.agent["key"], **gateway.agent))
    sealing.suite.cache_clear()
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.hpke", None)
    with pytest.raises(ConfigurationError, match=r"hushtrace\[vault\]"):
        gateway.producer()


def test_a_forked_child_and_an_exit_without_close_deliver_their_fixtures(gateway):
    program = f"""
import os, sys
from hushtrace.producers import Producer
assert "cryptography" not in sys.modules
producer = Producer(**{gateway.agent!r})
name = "parent" if (child := os.fork()) else "child"
with producer.run("agent", run_id=name, input=name):
    pass
child and os.wait()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    for name in "parent", "child":
        assert gateway.read(SimpleNamespace(run_id=name))["fixtures"][0]["input"] == name


@pytest.mark.parametrize("where", ["local", "s3"])
def test_removal_takes_the_targets_files_and_no_others(gateway, request, monkeypatch, tmp_path, where):
    place = request.getfixturevalue("s3").place() if where == "s3" else str(tmp_path)
    store, key = gateway.store, gateway.services.keyring.tenant(where)
    monkeypatch.setattr(store, "settings", store.settings.model_copy(update={"vault": place}))
    [vault] = [found for found in stores(store) if found.name == "vault"]
    monkeypatch.setattr(gateway.services, "vault", vault)
    with gateway.producer() as producer:
        named, theirs, other = (one_call(producer, tenant=where, subject=s) for s in ("a", "b", "c"))
    _, call = vault.read(key.tenant_hash, named.run_id).fixtures
    alone = vault.read(key.tenant_hash, named.run_id, call.span_id)
    assert (alone.fixtures, alone.missing) == ([call], 0)
    hide(store, [("job", key.tenant_hash, named.run_id)])
    assert vault.read(key.tenant_hash, named.run_id).fixtures == []
    targets = Targets(pairs([(key.tenant_hash, named.run_id)]), pairs([(key.tenant_hash, key.subject("b"))]))
    found, files = vault.count(targets), len(Folder(place).names())
    vault.remove(targets)
    assert found >= 2 and (vault.count(targets), len(Folder(place).names())) == (0, files - found)
    assert [len(vault.read(key.tenant_hash, run.run_id).fixtures) for run in (theirs, other)] == [0, 2]
    vault.remove(Targets(before={key.tenant_hash: datetime.now(UTC)}))
    assert Folder(place).names() == []


def test_after_a_day_only_troubled_held_and_chosen_runs_stay(gateway):
    store, now = gateway.store, datetime.now(UTC)
    good = {f"good-{n}" for n in range(150)}
    chosen = {id for id in good if int.from_bytes(sha256(id.encode()).digest()[:8]) % 100 == 0}
    with gateway.producer(buffer_bytes=1 << 24) as producer:
        for id in *good, "held":
            with producer.run("agent", run_id=id):
                pass
        with producer.run("agent", run_id="failed") as run:
            run.fail()
        with producer.run("agent", run_id="flagged") as run:
            run.check("grounded", False)
        with producer.run("agent", run_id="top") as run:
            one_call(producer, run_id="sibling")
            with run.subagent("helper", run_id="below") as below, below.tool("t") as call:
                call.fail()
        with producer.run("agent", run_id="fine"):
            one_call(producer, run_id="fine-below")
        with producer.run("agent", run_id="unfinished"):
            assert producer.close(60)
    tenant = gateway.services.keyring.tenant().tenant_hash
    Holds(store).place(
        Hold(id="h", tenant_hash=tenant, scope="run", run_id="held", reason="r", placed_at=now, placed_by="t")
    )
    kept = chosen | {"held", "failed", "flagged", "top", "sibling", "below", "unfinished"}
    everything = good | kept | {"fine", "fine-below"}
    orphan = f"hushtrace/00/{'0' * 32}.sealed"
    (folder := Folder(store.settings.data / "vault")).write(orphan, b"{}")
    assert sample_vault(store, now + timedelta(hours=23)).removed_runs == 0
    assert everything <= indexed(gateway) and folder.read(orphan) is None
    sample_vault(store, now + timedelta(hours=25))
    assert chosen and everything & indexed(gateway) == kept
    assert len(folder.names()) == len(store.query("SELECT file FROM vault_files"))
    assert Vault(store).read(tenant, "fine").missing == 2


def test_a_bad_line_costs_only_itself_and_is_not_quoted(gateway):
    line = {
        "tenant_hash": f"t:{'a' * 16}",
        "run_id": "r",
        "fixture": "0" * 32,
        "sealed": "AAAA",
        "began": "2026-01-01T00:00:00Z",
    }
    body = b"\n".join([b"quokka", *map(orjson.dumps, [line, line | {"run_id": "quokka@example.com"}])])
    reply = gateway.http.post("/v1/fixtures", content=body)
    assert (reply.json()["accepted"], reply.json()["rejected"], "quokka" in reply.text) == (1, 2, False)
    assert gateway.services.vault.read(line["tenant_hash"], "r").missing == 1


def test_an_upload_for_an_erased_subject_is_discarded_even_in_a_race(gateway, monkeypatch):
    services, write = gateway.services, gateway.services.vault.write
    key = services.keyring.tenant()

    def erase_while_writing(uploads):
        tombstone = Tombstone(key.tenant_hash, "subject", key.subject("eve"), datetime.now(UTC), job="j")
        written = write(uploads)
        services.pipeline.tombstones.add([tombstone])
        names.extend(entry.file for entry in written)
        return written

    names = []
    with gateway.producer() as producer:
        with monkeypatch.context() as patch, producer.run("agent", subject="eve") as before:
            patch.setattr(services.vault, "write", erase_while_writing)
            assert producer.flush(60)
        assert producer.flush(60)
        after = one_call(producer, subject="eve")
        assert producer.flush(60)
    assert [(gateway.store.settings.data / "vault" / name).exists() for name in names] == [False]
    assert {before.run_id, after.run_id} & indexed(gateway) == {after.run_id}
