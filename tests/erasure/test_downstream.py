import json
import time
from datetime import UTC, datetime
from unittest.mock import Mock, patch

from hushtrace.jobs.erasure import downstream
from hushtrace.schemas.settings import Settings
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Tombstone, store_tombstones


def test_the_webhook_gets_every_tombstone_once_it_answers(clickhouse_url):
    store = Store.open(Settings(clickhouse=clickhouse_url, database="downstream"))
    tombstones = [Tombstone("t:1", "run", f"run-{n}", datetime.now(UTC), job="er_1") for n in range(5)]
    store_tombstones(store, tombstones)
    time.sleep(2.1)
    webhook = Mock(**{"send.side_effect": [None, "HTTP 500", None, None]})
    with patch.object(downstream, "_NEXT", downstream._NEXT.replace("LIMIT 500", "LIMIT 2")):
        for _ in range(3):
            downstream.send_tombstones(store, webhook)
    first, failed, again, last = (call.args for call in webhook.send.call_args_list)
    assert failed[0] == again[0]
    sent = [t for _, body, _ in (first, again, last) for t in json.loads(body)["data"]["tombstones"]]
    assert sorted(Tombstone.read(json.dumps(t)) for t in sent) == tombstones
