"""The server's watch over workloads: it evaluates alerts each minute, and keeps the webhook fed."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from hushtrace.queries import Scope
from hushtrace.queries.health import health, is_complete
from hushtrace.rules.budgets import plain
from hushtrace.rules.windows import KAFKA_LAG, Episode, Reading, WindowRule
from hushtrace.sinks.backlog import Backlog, backlog
from hushtrace.sinks.webhooks import Notifier

if TYPE_CHECKING:
    from hushtrace.server.services import Services

log = logging.getLogger(__name__)

EVALUATE_SECONDS, NOTIFY_SECONDS = 60, 2
_LAG_WINDOW_SECONDS = 600
_SAMPLES = {
    "success_rate": "ended_runs",
    "p95_ms": "finished_runs",
    "tokens_per_run": "ended_runs",
    "denial_rate": "tool_calls",
}


class Alert(WindowRule):
    id: str
    revision: str
    """Changes with the terms, so that a changed alert starts with no episode."""
    name: str
    tenant: str | None
    tenant_hash: str | None
    profile: str | None


class AlertWatch:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self.clock: Callable[[], datetime] = partial(datetime.now, UTC)
        self.notifier = Notifier(services.settings, services.store, services.queries.tenant_names)

    def stored(self) -> list[tuple[Alert, Episode]]:
        rows = self._services.control.read("alert", "episode")
        alerts = [Alert(**row) for row in rows["alert"].values() if row]
        return [(alert, Episode(**rows["episode"].get(alert.revision, {}))) for alert in alerts]

    async def follow(self) -> None:
        """Work until cancelled. A slow webhook delays no evaluation."""
        await asyncio.gather(
            _every(EVALUATE_SECONDS, self.evaluate, "Alerts were not evaluated"),
            _every(EVALUATE_SECONDS, self.watch_kafka, "Kafka's lag was not read"),
            _every(NOTIFY_SECONDS, self.notify, "Findings were not sent to the webhook"),
        )

    async def notify(self) -> None:
        await self.notifier.notify(self.clock)

    async def evaluate(self) -> None:
        """Judge the windows that end at the last whole minute, which are the same on every server."""
        now = self.clock().replace(second=0, microsecond=0)
        for alert, episode in await asyncio.to_thread(self.stored):
            try:
                await asyncio.to_thread(self._judge, alert, episode, now)
            except Exception as error:
                log.warning("Alert %s was not evaluated (%s)", alert.id, type(error).__name__)

    async def watch_kafka(self) -> None:
        """Alert when the oldest record that no worker has stored is half-way to being deleted."""
        if self._services.settings.kafka:
            await asyncio.to_thread(self._judge_lag, await backlog(self._services.settings))

    def _judge_lag(self, waiting: Backlog) -> None:
        if waiting.records and waiting.oldest_ms is None:
            return
        now = self.clock()
        age = now.timestamp() - waiting.oldest_ms / 1000 if waiting.oldest_ms else 0
        retention = waiting.retention_ms // 1000
        before = Episode(**self._services.control.read("episode")["episode"].get(KAFKA_LAG, {}))
        episode = before.after(0 <= retention / 2 < age, int(now.timestamp()), _LAG_WINDOW_SECONDS)
        evidence = {
            "alert": KAFKA_LAG,
            "metric": "oldest_unstored_seconds",
            "observed": str(round(age)),
            "threshold": str(retention // 2),
            "retention_seconds": retention,
            "records": waiting.records,
        }
        self._advance(KAFKA_LAG, "", before, episode, now, evidence)

    def _judge(self, alert: Alert, before: Episode, now: datetime) -> None:
        since = now - timedelta(seconds=alert.window_seconds)
        reading = self._read(alert, since, now)
        baseline = self._baseline(alert, since) if alert.worse_by else None
        limit = alert.limit(baseline)
        episode = before.after(alert.breached(reading, limit), int(now.timestamp()), alert.window_seconds)
        evidence = _evidence(alert, reading, baseline, limit)
        self._advance(alert.revision, alert.tenant_hash or "", before, episode, now, evidence)

    def _read(self, alert: Alert, since: datetime, until: datetime) -> Reading:
        scope = Scope(alert.tenant_hash, since, until)
        if alert.metric == "spend_usd":
            for cost in self._services.queries.costs(scope, ["profile"] if alert.profile else []):
                if getattr(cost, "profile", None) == alert.profile:
                    return Reading(cost.cost_usd, cost.runs, cost.cost_complete)
            return Reading(Decimal(0), 0)
        # By their start, runs that outlast the window would never be counted.
        [group] = health(self._services.store, scope, time="last_event_at", profile=alert.profile)
        value = getattr(group, alert.metric)
        exact = None if value is None else round(Decimal(value), 12)
        return Reading(exact, getattr(group, _SAMPLES[alert.metric]), is_complete(group, alert.metric))

    def _baseline(self, alert: Alert, until: datetime) -> Reading | None:
        since = until - timedelta(seconds=alert.baseline_seconds)
        reading = self._read(alert, since, until)
        if alert.metric != "spend_usd":
            return reading
        # Spend is spread over the time that the workload has existed, or a young one would always breach.
        [group] = health(self._services.store, Scope(alert.tenant_hash, since, until), profile=alert.profile)
        age = (until - (group.first_run_at or until)) // timedelta(seconds=1)
        if not reading.value or age < min(alert.window_seconds, alert.baseline_seconds // 2):
            return None
        return reading._replace(value=round(reading.value * alert.window_seconds / age, 12))

    def _advance(
        self,
        key: str,
        tenant: str,
        before: Episode,
        episode: Episode,
        now: datetime,
        evidence: dict[str, Any],
    ) -> None:
        row = {
            "tenant_hash": tenant,
            "run_id": "",
            "rule": "alert",
            "key": f"{key}:{episode.number}",
            # Of two sightings of one episode, the earlier stands.
            "version": 2**62 - episode.at,
            "mode": "observe",
            "time": now,
            "evidence": json.dumps(evidence),
        }
        # The finding goes first: after a crash between the two, it is raised again under the same key.
        if episode.number > before.number:
            self._services.store.insert_rows("finding_rows", [row])
        if episode != before:
            self._services.control.put("episode", {key: episode._asdict()})


def _evidence(
    alert: Alert, reading: Reading, baseline: Reading | None, limit: Decimal | None
) -> dict[str, Any]:
    figures = {
        "observed": reading.value,
        "threshold": limit,
        "baseline": baseline.value if baseline else None,
    }
    return {
        "alert": alert.name,
        "metric": alert.metric,
        **{name: plain(value) for name, value in figures.items() if value is not None},
        **alert.model_dump(include={"profile", "window_seconds"}, exclude_none=True),
        "sample": reading.sample,
        "complete": reading.complete and (baseline is None or baseline.complete),
    }


async def _every(seconds: float, work: Callable[[], Awaitable[None]], fault: str) -> None:
    failing = False
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
            failing = False
        except Exception as error:
            if not failing:
                log.warning("%s (%s)", fault, type(error).__name__)
            failing = True
