"""The parts that one server's routes share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Request

from hushtrace.jobs.announcing import Announcer
from hushtrace.jobs.erasure import Erasures
from hushtrace.jobs.retention.job import Retention
from hushtrace.jobs.rotation import Keys
from hushtrace.jobs.sampling import sample_vault
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors.pipeline import Batch, Pipeline
from hushtrace.producers.otel.mapping import SpanMapper
from hushtrace.queries import Queries
from hushtrace.schemas.settings import Settings
from hushtrace.server.alerts import AlertWatch
from hushtrace.server.bodies import Budget
from hushtrace.server.delivery import GroupCommit, KafkaDelivery
from hushtrace.server.directory import Directory, Tenant
from hushtrace.server.eraser import Eraser
from hushtrace.server.metrics import Metrics
from hushtrace.server.quotas import QuotaWatch
from hushtrace.server.schedule import Schedule
from hushtrace.server.web.sessions import Sessions
from hushtrace.sinks.control import Control
from hushtrace.sinks.exports import Exports
from hushtrace.sinks.store import Store
from hushtrace.sinks.vault import Vault


class Services:
    def __init__(self, settings: Settings, store: Store, pipeline: Pipeline) -> None:
        self.settings, self.store, self.pipeline = settings, store, pipeline
        self.keyring = pipeline.keyring
        self.redactor = Redactor(settings)
        self.mapper = SpanMapper(settings)
        self.queries = Queries(store, self.keyring, self.redactor)
        self.control = Control(store)
        self.keys = Keys(store, self.keyring, settings)
        self.directory = Directory(self.control, self.keyring, settings)
        self.sessions = Sessions(self.control, self.directory, settings.secret("token"))
        self.budget = Budget()
        self.metrics = Metrics(self.budget)
        self.delivery = (
            KafkaDelivery(settings, pipeline) if settings.kafka else GroupCommit(pipeline, self.budget)
        )
        self.schedule = Schedule(self.control)
        self.schedule.every("exports", 3600, Exports(store).expire)
        self.announcer = Announcer(store, pipeline)
        self.erasures = Erasures(store, self.announcer)
        self.eraser = Eraser(store, self.erasures, self.schedule)
        self.retention = Retention(store, self.announcer)
        self.schedule.every("retention", 86_400, lambda: self.retention.run(datetime.now(UTC)))
        self.quotas = QuotaWatch(self)
        self.alerts = AlertWatch(self)
        self.vault = Vault(store)
        self.schedule.every("vault", 3600, lambda: sample_vault(store, datetime.now(UTC)))
        self.transports = AsyncExitStack()
        """Listeners beside HTTP, which are drained before the delivery closes."""

    async def deliver(self, batch: Batch, tenant: Tenant | None) -> None:
        """Return once a request's batch is durable."""
        await self.delivery.deliver(batch)
        if tenant and batch:
            await self.directory.learn(tenant)
        self.metrics.accepted.inc(len(batch))
        self.metrics.rejected.inc(len(batch.refusals))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        followers = (self.directory, self.quotas, self.alerts, self.schedule, self.eraser)
        tasks = [asyncio.create_task(follower.follow()) for follower in followers]
        try:
            yield
        finally:
            await self.transports.aclose()
            for task in tasks:
                task.cancel()
            await self.schedule.close()
            await self.delivery.close()


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Server = Annotated[Services, Depends(_services)]
