"""The Faust application, configured so that it neither loses records nor stalls.

Everything that depends on Faust's internals is here; its version is pinned for that reason.
"""

import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import faust

from hushtrace.schemas.settings import Settings

# Faust counts its buffer in records, and a record may be 1 MiB.
BUFFERED_RECORDS = 64
FETCH_BYTES_PER_PARTITION = 1 << 20
FETCH_WAIT_MS = 200
# A worker that waits out a store outage does not poll, and past this interval would never rejoin.
POLL_INTERVAL_SECONDS = 7 * 24 * 3600


def build_app(
    settings: Settings,
    datadir: str,
    on_record: Callable[[faust.Event], Awaitable[None]],
    on_rebalance: Callable[[], Awaitable[None]],
) -> faust.App:
    """An app that hands each record to `on_record`, in order and undecoded, and acknowledges none."""
    _limit_logs()
    app = faust.App(
        settings.group,
        **_connection(settings),
        # Otherwise another program's BROKER_URL would override ours.
        env_prefix="HUSHTRACE_FAUST",
        datadir=datadir,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        # Faust acknowledges and skips whatever it fails to decode.
        key_serializer="raw",
        value_serializer="raw",
        broker_client_id=f"hushtrace-worker-{uuid.uuid4().hex[:12]}",
        broker_commit_interval=0.5,
        broker_session_timeout=10,
        broker_heartbeat_interval=1,
        broker_max_poll_interval=POLL_INTERVAL_SECONDS,
        consumer_auto_offset_reset="earliest",
        consumer_max_fetch_size=FETCH_BYTES_PER_PARTITION,
        stream_buffer_maxsize=BUFFERED_RECORDS,
    )
    # A full buffer already holds the fetcher back. Faust would also pause the partition for a second.
    app.consumer.on_buffer_full = lambda partition: None

    async def receive(stream: faust.Stream) -> None:
        # Any other way to iterate acknowledges in a `finally`, even when the write failed.
        unacknowledged = stream.noack()
        try:
            async for _ in unacknowledged:
                await on_record(unacknowledged.current_event)
        except Exception as error:
            # Faust would restart the agent, and later acknowledgements would commit past the hole.
            await app.crash(error)

    async def assigned(*_: object, **__: object) -> None:
        # Faust fixes this at 1.5 s, for which a poll of idle partitions would hold up one with a backlog.
        app.consumer._thread._consumer._fetcher._fetch_max_wait_ms = FETCH_WAIT_MS

    async def revoked(*_: object, **__: object) -> None:
        await on_rebalance()

    app.agent(app.topic(settings.topic), name="receive", concurrency=1)(receive)
    app.on_partitions_assigned.connect(assigned, weak=False)
    # Sent after the records in hand are acknowledged, and before any of the next assignment arrive.
    app.on_partitions_revoked.connect(revoked, weak=False)
    return app


def _limit_logs() -> None:
    # Below WARNING these libraries log keys and values.
    for library in ("faust", "mode", "aiokafka"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("faust.transport.drivers.aiokafka").addFilter(_lists_no_batch)


def _lists_no_batch(record: logging.LogRecord) -> bool:
    # In a store outage, this warning would list every waiting record, every ten seconds.
    return "wait_empty" not in str(record.msg)


def _connection(settings: Settings) -> dict[str, Any]:
    options = settings.kafka_options()
    servers = options["bootstrap_servers"]
    servers = servers.split(",") if isinstance(servers, str) else servers
    context = options.get("ssl_context")
    connection = {"broker": [f"kafka://{server.strip()}" for server in servers], "ssl_context": context}
    if username := options.get("sasl_plain_username"):
        connection["broker_credentials"] = faust.SASLCredentials(
            username=username,
            password=options["sasl_plain_password"],
            mechanism=options.get("sasl_mechanism"),
            ssl_context=context,
        )
    return connection
