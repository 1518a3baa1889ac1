"""The embedded server keeps what it acknowledged, through kill -9 and a full disk."""

import os
import random
import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from tests.chaos.feed import Feed, wait_for
from tests.services.clickhouse import ClickHouseServer
from tests.services.server import Server


class Client:
    def __init__(self, server):
        self.server, self.refusals = server, []

    def send(self, events, lines):
        with suppress(httpx.TransportError):
            reply = self.server.http.post("/v1/events", content=b"\n".join(lines))
            if reply.is_success:
                assert reply.json()["accepted"] == len(events)
                return True
            assert reply.status_code == 503, reply.text
            self.refusals.append(reply)
        return False


def audit(server, feed, folder, reference_url):
    server.kill()
    with ClickHouseServer(folder / "audit", embedded=server.settings.data) as store:
        feed.book.audit(server.settings.model_copy(update={"clickhouse": store.url}), reference_url)


def more_is_acknowledged(feed, count=1):
    feed.target = goal = feed.acknowledged + count
    wait_for("an acknowledgement", lambda: feed.acknowledged >= goal, 60, every=0.001)


def table_is_written(server, table):
    """Return as an insert's part appears on disk, which is before the next table's write has ended."""

    def parts():
        folder = server.settings.data / "clickhouse" / "data" / server.settings.database / table
        return {name for name in os.listdir(folder) if name.endswith("_0") and "tmp" not in name}

    before = parts()
    wait_for(f"an insert into {table}", lambda: parts() - before, 60, every=0.001)


def test_kill_9_loses_nothing_acknowledged(tmp_path, clickhouse_url):
    rng = random.Random(1)
    with Server(tmp_path) as server, Feed(Client(server).send, seed=2) as feed:
        for moment in ("run_rows", "random", "acknowledged"):
            more_is_acknowledged(feed, 2000)
            if moment == "random":
                feed.target += 4000
                time.sleep(rng.random() / 4)
            elif moment != "acknowledged":
                feed.target += 4000
                table_is_written(server, moment)
            server.restart()
        feed.finish()
        audit(server, feed, tmp_path, clickhouse_url)
    assert feed.resent


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    try:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True, capture_output=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("A full disk needs the right to mount a tmpfs: run as root on Linux")
    yield disk
    subprocess.run(["umount", disk], check=True)


def fill(file, room):
    with file.open("ab") as ballast:
        os.posix_fallocate(ballast.fileno(), file.stat().st_size, shutil.disk_usage(file).free - room)


def test_a_full_disk_is_a_503_that_loses_nothing_and_ends_when_space_returns(
    tmp_path, small_disk, clickhouse_url
):
    ballast = small_disk / "ballast"
    with Server(tmp_path, data=small_disk / "data") as server:
        client = Client(server)
        with Feed(client.send, seed=3) as feed:
            more_is_acknowledged(feed, 3000)
            # Writing stops at the reserve, so nothing is under way when the rest of the disk fills.
            for room in (8 << 20, 0):
                # The parts that a merge has replaced leave the disk a few seconds after it.
                time.sleep(4)
                fill(ballast, room)
                client.refusals.clear()
                feed.target = 10**9
                wait_for("three refusals", lambda: len(client.refusals) >= 3, 60)
                assert all(int(reply.headers["Retry-After"]) > 0 for reply in client.refusals)
                assert "space" in client.refusals[-1].json()["detail"].lower()
                assert server.get("runs")
            ballast.unlink()
            more_is_acknowledged(feed, 2000)
            feed.finish()
        audit(server, feed, tmp_path, clickhouse_url)
