"""Episodes and deliveries on a real store, with a clock that the test drives. Each step is a new server."""

import asyncio
from contextlib import closing
from datetime import timedelta

import pytest

from hushtrace.processors.pipeline import Pipeline
from hushtrace.queries import Scope
from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.server import alerts
from hushtrace.server.api.workloads import AlertRequest, set_alert
from hushtrace.server.directory import Token
from hushtrace.server.services import Services
from hushtrace.sinks.store import Store
from hushtrace.sinks.webhooks import Webhook
from tests.alerts.conftest import NOW, SECRET, run
from tests.server.calls import lines, unique


class World:
    def __init__(self, store):
        self.store, self.pipeline = store, Pipeline(store, store.settings)

    def server(self, minutes=0):
        services = Services(self.store.settings, self.store, self.pipeline)
        services.alerts.clock = lambda: NOW + timedelta(minutes=minutes)
        return services

    def record(self, *runs):
        batch = self.pipeline.intake.lines(lines(*(event for events in runs for event in events)), "test")
        asyncio.run(self.server().delivery.deliver(batch))

    def watch(self, **terms):
        set_alert(AlertRequest(name=unique("a"), **terms), Token(id="root", role="admin"), self.server())

    def evaluate(self, *minutes):
        """The evidence of all findings, oldest first, after one server for each time has looked at once."""

        async def together():
            await asyncio.gather(*(self.server(at).alerts.evaluate() for at in minutes))

        asyncio.run(together())
        return [finding.evidence for finding in reversed(self.server().queries.findings(Scope()))]


@pytest.fixture(scope="module")
def store(tmp_path_factory, receiver):
    hook = {"webhook_url": receiver.url, "webhook_secret": SECRET}
    store = Store.open(Settings(data=tmp_path_factory.mktemp("watch"), **hook).with_secrets())
    yield store
    store.close()


@pytest.fixture
def world(store):
    with store.client() as client:
        for table in ("control", "finding_rows", "run_rows", "ledger_rows"):
            client.command(f"TRUNCATE TABLE {table}")
    return World(store)


def test_an_episode_is_one_finding_across_servers_and_a_relapse_is_another(world):
    world.watch(metric="success_rate", threshold="0.9", min_sample=2)
    world.record(*(run(ago, status) for ago, status in [(5, "error"), (-20, "ok"), (-40, "error")] * 2))
    world.record(run(30, "error"))

    assert world.evaluate(-25) == []
    [first] = world.evaluate(0, 0)
    assert (first["observed"], first["threshold"], first["sample"]) == ("0", "0.9", 2)
    assert world.evaluate(1) == world.evaluate(25) == [first]
    assert world.evaluate(2) == [first], "a server whose clock lags reopens nothing"
    assert len(world.evaluate(45)) == 2


def test_a_baseline_is_the_workloads_own_even_when_it_is_young(world):
    for profile in ("steady", "spiking"):
        world.watch(metric="spend_usd", worse_by=1, profile=profile)
        world.record(*(run(ago, seconds=0, profile=profile) for ago in (45, 30, 5)))
    world.watch(metric="p95_ms", worse_by=1, min_sample=2, profile="spiking")
    world.record(run(5, usd="1", seconds=7200, profile="spiking"))

    found = {e["metric"]: (e["profile"], e["observed"]) for e in world.evaluate(0)}
    assert found == {"spend_usd": ("spiking", "1.01"), "p95_ms": ("spiking", "6840000")}


def test_a_delivery_is_retried_with_back_off_never_redirected_and_then_not_repeated(world, receiver):
    world.watch(metric="tokens_per_run", threshold=10, min_sample=1)
    world.record(run())
    world.evaluate(0)
    receiver.got.clear()
    receiver.statuses[:] = [307, 500]

    attempts = []
    for seconds in (0, 4, 6, 20, 30, 9000):
        asyncio.run(world.server(seconds / 60).alerts.notify())
        attempts.append(len(receiver.got))

    assert attempts == [1, 1, 2, 2, 3, 3]
    assert len({(got.path, got.headers["webhook-id"], got.body) for got in receiver.got}) == 1


def test_two_servers_on_one_clickhouse_raise_and_send_an_episode_once(store, clickhouse_url, receiver):
    shared = {"clickhouse": clickhouse_url, "database": unique("alerts").replace("-", "_")}
    with closing(Store.open(store.settings.model_copy(update=shared))) as remote:
        world = World(remote)
        world.watch(metric="p95_ms", threshold=10, min_sample=1)
        world.record(run())
        receiver.got.clear()

        async def together():
            await asyncio.gather(world.server().alerts.notify(), world.server().alerts.notify())

        assert len(world.evaluate(0, 1)) == 1
        asyncio.run(together())
        assert len(receiver.got) == 1


def test_a_running_server_evaluates_and_notifies_on_its_timer(world, receiver, monkeypatch):
    monkeypatch.setattr(alerts, "EVALUATE_SECONDS", 0.05)
    monkeypatch.setattr(alerts, "NOTIFY_SECONDS", 0.05)
    world.watch(metric="spend_usd", threshold=0)
    world.record(run(status=None))
    receiver.got.clear()

    async def serve():
        async with world.server().running(), asyncio.timeout(60):
            while not receiver.got:
                await asyncio.sleep(0.05)

    asyncio.run(serve())
    assert receiver.got[0].data["evidence"]["observed"] == "0.01"


def test_the_signature_matches_the_standard_webhooks_reference_example(receiver):
    webhook = Webhook(receiver.url, "whsec_" + "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    signature = webhook.signature("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize("secret", [None, "whsec_c2hvcnQ=", "not base64, though it is long enough for a key"])
def test_nothing_is_sent_unsigned(receiver, secret):
    with pytest.raises(ConfigurationError, match="HUSHTRACE_WEBHOOK_SECRET"):
        Webhook(receiver.url, secret)
