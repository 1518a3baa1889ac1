"""Events commit with the caller's checkpoint or not at all, and the relay loses none."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from examples.durable_agent import Agent, Superseded, connect
from hushtrace.producers import Outbox, OutboxError, Relay
from hushtrace.producers.sender import Unavailable
from tests.services.server import KEY

ROOT = Path(__file__).parents[2]
HUSHTRACE = Path(sys.executable).with_name("hushtrace")
only_postgres = pytest.mark.parametrize("address", ["postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("address", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "agent.db")
    url, name = request.getfixturevalue("postgres"), f"t{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    return f"{url}/{name}"


@pytest.fixture
def database(address):
    with closing(connect(address)) as database:
        database.execute(Outbox.SCHEMA)
        database.commit()
        yield database


@pytest.fixture
def outbox():
    return Outbox(key=KEY)


def rows(database):
    [(count,)] = database.execute("SELECT count(*) FROM hushtrace_outbox").fetchall()
    database.commit()
    return count


def write(outbox, database, name="job"):
    with outbox.run(name) as run:
        pass
    with outbox.join(database, run):
        pass


def relayed(address, backend):
    with Relay(address, **backend.options) as relay:
        relay.drain()
    return backend.events()


@pytest.mark.parametrize("change", ["version = version + 1", "owner = 'other'", "lease_until = 0"])
def test_a_stale_version_or_a_lost_lease_leaves_no_trace_row(database, outbox, change):
    agent = Agent(database, outbox, "task")
    agent.acquire()
    database.execute(f"UPDATE tasks SET {change}")
    database.commit()
    with pytest.raises(Superseded):
        agent.work()
    gc.collect()
    stats = outbox.stats()
    assert rows(database) == 0 and stats.rolled_back == stats.recorded == 4


@pytest.mark.parametrize(("action", "kind"), [("ask_model", "model"), ("refund", "tool")])
def test_a_kill_between_a_call_and_its_commit_leaves_one_call_of_two_attempts(
    address, database, outbox, server, action, kind
):
    task = f"task-{kind}-{address[:1] == '/'}"
    script = f"""
import os, signal
from examples.durable_agent import *
agent = Agent(connect({address!r}), Outbox(), {task!r})
agent.acquire()
agent.work({action}=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""
    environment = os.environ | server.env
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment).returncode == -9
    heir = Agent(database, outbox, task)
    with pytest.raises(Superseded):
        heir.acquire()
    database.execute("UPDATE tasks SET lease_until = 0")
    heir.acquire()
    heir.work()
    subprocess.run([HUSHTRACE, "relay", address, "--once"], env=environment, check=True)
    where = f"WHERE run_id = '{task}'"
    for view in "model", "tool":
        calls = server.sql(
            f"SELECT state, attempt_count, uncertainty_observed FROM agent_{view}_calls {where}"
        )
        hit = view == kind
        assert calls == [{"state": "completed", "attempt_count": 1 + hit, "uncertainty_observed": hit}]
    ledger = server.sql(f"SELECT input_tokens, usage FROM cost_ledger {where} ORDER BY input_tokens")
    lost, paid = (0, "unavailable"), (812, "recorded")
    assert [tuple(row.values()) for row in ledger] == ([lost, paid] if kind == "model" else [paid])
    [run] = server.sql(f"SELECT status, usage_complete FROM agent_runs {where}")
    assert run == {"status": "ok", "usage_complete": kind == "tool"} and rows(database) == 0


@pytest.mark.parametrize("how", ["raise", "raise and commit", "inside", "inside and go on", "after"])
def test_rolled_back_events_never_reappear(address, database, outbox, backend, how):
    with outbox.run("job") as run:
        with run.tool("before"):
            pass
        with suppress(Superseded, OutboxError), outbox.join(database, run):
            with run.tool("within"):
                pass
            if how.startswith("raise"):
                raise Superseded
            if how.startswith("inside"):
                database.rollback()
            if how == "inside and go on":
                database.execute("DELETE FROM hushtrace_outbox WHERE refused")
        database.rollback() if how in ("raise", "after") else database.commit()
    with outbox.join(database, run):
        pass
    database.commit()
    assert [event["event"] for event in relayed(address, backend)] == ["run_finished"]


@only_postgres
def test_concurrent_async_runs_share_only_their_own_transactions_fate(address, database, outbox, backend):
    async def work(name):
        async with await psycopg.AsyncConnection.connect(address, autocommit=True) as connection:
            async with outbox.run(name) as run, run.subagent(name):
                await asyncio.sleep(0.01)
            with pytest.raises(OutboxError, match="autocommit"):
                await outbox.join(connection, run).__aenter__()
            async with connection.transaction(), outbox.join(connection, run):
                run.state(1)
                if name == "stale":
                    raise psycopg.Rollback

    async def both():
        await asyncio.gather(work("stale"), work("good"))

    asyncio.run(both())
    assert [event["profile"] for event in relayed(address, backend)] == ["good"] * 5


@only_sqlite
def test_forgotten_events_are_counted_and_waiting_ones_are_bounded(address, database, backend, caplog):
    outbox = Outbox(key=KEY, buffer_bytes=64 << 10)
    with outbox.run("forgotten"):
        pass
    gc.collect()
    assert outbox.stats().forgotten == 2 and "forgotten" in caplog.text
    with outbox.run("long") as run:
        for version in range(1000):
            run.state(version)
    assert outbox.stats().buffered_bytes <= 64 << 10
    with database, outbox.join(database, run):
        pass
    *_, end, notice = relayed(address, backend)
    assert end["event"] == "run_finished" and notice["dropped_events"] == outbox.stats().dropped > 0


@only_postgres
def test_a_transaction_that_commits_out_of_order_is_still_published(address, database, outbox, backend):
    with closing(connect(address)) as slow, Relay(address, **backend.options) as relay:
        write(outbox, slow)
        write(outbox, database)
        database.commit()
        assert relay.drain().events == 2
        slow.commit()
        assert relay.drain().events == 2


def test_the_relay_deletes_only_what_was_acknowledged(address, database, outbox, backend):
    for name in "bad", "good":
        write(outbox, database, name)
    database.commit()
    with Relay(address, **backend.options) as relay:
        for status in 503, 401, 404:
            backend.script.append((status, {}, {}))
            with pytest.raises(Unavailable):
                relay.drain()
            assert rows(database) == 2
        backend.script += [(200, {}, {"accepted": 1, "rejected": 1})] * 2
        assert relay.drain() == (2, 1) and rows(database) == 1
    assert {event["profile"] for event in backend.events()} == {"good"}
    assert [tenant["name"] for tenant in backend.tenants] == ["default"]


def test_a_killed_relay_and_two_at_once_lose_nothing(address, database, outbox, backend):
    for _ in range(300):
        write(outbox, database)
    database.commit()
    command = [HUSHTRACE, "relay", address, "--once"]
    environment = os.environ | {f"HUSHTRACE_{name.upper()}": v for name, v in backend.options.items()}
    backend.open.clear()
    with subprocess.Popen(command, env=environment) as doomed:
        assert backend.asked.wait(60)
        doomed.send_signal(signal.SIGKILL)
    assert rows(database) == 300
    twins = [subprocess.Popen(command, env=environment) for _ in range(2)]
    time.sleep(1)
    backend.open.set()
    assert [twin.wait(60) for twin in twins] == [0, 0] and rows(database) == 0
    assert len(backend.lines) > len(set(backend.lines)) == 600
