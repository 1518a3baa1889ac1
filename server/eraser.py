"""Keeps erasures going: new ones at once, and failed or reopened ones every so often."""

import asyncio
import logging
from contextlib import suppress

from hushtrace.jobs.erasure import Erasures
from hushtrace.jobs.erasure.downstream import send_tombstones
from hushtrace.server.schedule import Schedule, cause
from hushtrace.sinks.store import Store
from hushtrace.sinks.webhooks import Webhook

log = logging.getLogger(__name__)

SWEEP_SECONDS = 15.0


class Eraser:
    def __init__(self, store: Store, erasures: Erasures, schedule: Schedule) -> None:
        self._store, self._erasures, self._schedule = store, erasures, schedule
        self._asked = asyncio.Event()
        settings = store.settings
        url = settings.webhook_url if "erasure" in settings.webhook_rules else None
        self._webhook = Webhook(url, settings.webhook_secret) if url else None
        schedule.every("erasure", 86_400, erasures.check_all)

    def wake(self) -> None:
        self._asked.set()

    async def follow(self) -> None:
        while True:
            self._asked.clear()
            try:
                await self._schedule.run(self._erasures.sweep)
            except Exception as error:
                log.warning("Erasure waits: %s", cause(error))
            if self._webhook:
                try:
                    await asyncio.to_thread(send_tombstones, self._store, self._webhook)
                except Exception as error:
                    log.warning("Tombstones wait for the webhook: %s", cause(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), SWEEP_SECONDS)
