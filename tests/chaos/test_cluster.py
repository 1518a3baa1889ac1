"""The short form of `make chaos`: one broker, and each kind of fault once."""

import pytest

from tests.chaos.cluster import Cluster, run
from tests.services.kafka import jars

FAULTS = [
    (Cluster.kill_until_redelivered, "ledger_rows"),
    (Cluster.kill_at_random,),
    (Cluster.join,),
    (Cluster.lose_reply, "event_rows"),
    (Cluster.poison,),
    (Cluster.store_outage, 1),
    (Cluster.lose_reply, "ledger_rows"),
    (Cluster.leave,),
    (Cluster.restart_broker,),
]


@pytest.fixture
def _kafka_jars():
    jars()


@pytest.mark.usefixtures("_kafka_jars")
def test_workers_store_every_acknowledged_event_once_through_faults(tmp_path):
    report = run(tmp_path, FAULTS, events=30_000, brokers=1, seed=1)
    assert report["agent_events"] >= 30_000
