"""`hushtrace worker` in a child process, behind a proxy of its own."""

import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.chaos.proxy import StoreProxy
from tests.services.process import HOST, Process, free_ports


class Worker(Process):
    """`wanted` says whether it should be running; `totals` adds up its counters over its lives."""

    def __init__(self, log, settings):
        self.proxy = StoreProxy(settings.clickhouse, self.crash)
        [port] = free_ports(1)
        self.http = httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False)
        self.wanted, self._lives = False, {}
        given = settings.model_dump(include={"key", "kafka", "database"}) | {"clickhouse": self.proxy.url}
        inherited = [f"-u{name}" for name in os.environ if name.startswith("HUSHTRACE_")]
        variables = [f"HUSHTRACE_{name.upper()}={v}" for name, v in (given | {"data": log.parent}).items()]
        command = [Path(sys.executable).with_name("hushtrace"), "worker", "--port", port]
        super().__init__(["env", *inherited, *variables, *command], log, ready="Reading topic")

    def join(self):
        self.wanted = True
        self.launch()

    def leave(self):
        self.wanted = False
        self.scrape()
        self.stop()

    def crash(self):
        self.wanted = False
        self.scrape()
        self.kill()

    @property
    def healthy(self):
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success
        return False

    @property
    def has_worked(self):
        return self._lives.get(self.pid, Counter())["events"] > 0

    @property
    def totals(self):
        return sum(self._lives.values(), Counter())

    def scrape(self):
        with suppress(httpx.TransportError):
            families = text_string_to_metric_families(self.http.get("/metrics").text)
            self._lives[self.pid] = Counter(
                {
                    f.name.removeprefix("hushtrace_worker_"): int(f.samples[0].value)
                    for f in families
                    if f.type == "counter"
                }
            )
