"""Kafka and ClickHouse from their official images, through testcontainers."""

import contextlib
import secrets

import docker
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import HttpWaitStrategy, LogMessageWaitStrategy

from tests.services.process import HOST, free_ports

KAFKA_IMAGE = "apache/kafka:4.2.0"
CLICKHOUSE_IMAGE = "clickhouse/clickhouse-server:26.8"


def engine_answers():
    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except docker.errors.DockerException:
        return False


@contextlib.contextmanager
def kafka():
    # A broker advertises its own address, so the host's port is chosen before it starts.
    [port] = free_ports(1)
    container = DockerContainer(KAFKA_IMAGE).with_bind_ports(9092, (HOST, port))
    container.with_envs(
        KAFKA_NODE_ID="1",
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_LISTENERS="HOST://:9092,CONTROLLER://:9093,INTERNAL://:9094",
        KAFKA_ADVERTISED_LISTENERS=f"HOST://{HOST}:{port},INTERNAL://localhost:9094",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP="HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT",
        KAFKA_INTER_BROKER_LISTENER_NAME="INTERNAL",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@localhost:9093",
        KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
        KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS="1",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
    )
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{HOST}:{port}"


@contextlib.contextmanager
def clickhouse():
    [port] = free_ports(1)
    password = secrets.token_hex(12)
    container = DockerContainer(CLICKHOUSE_IMAGE).with_bind_ports(8123, (HOST, port))
    container.with_envs(CLICKHOUSE_USER="hushtrace", CLICKHOUSE_PASSWORD=password)
    with container.waiting_for(HttpWaitStrategy(8123, "/ping")):
        yield f"http://hushtrace:{password}@{HOST}:{port}"
