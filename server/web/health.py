"""The first page: how the agents are doing, and how the pipeline itself is."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from hushtrace.queries import overview
from hushtrace.queries.health import Health, health_over_time
from hushtrace.schemas import display
from hushtrace.server.web import charts
from hushtrace.server.web.charts import Cell, Timeline
from hushtrace.server.web.rendering import percent
from hushtrace.server.web.visits import Viewing, Visit
from hushtrace.sinks.backlog import Backlog, backlog
from hushtrace.sinks.topics import KafkaUnavailable

KAFKA_SECONDS = 2.0
FINDINGS_SHOWN = 8

router = APIRouter()


@router.get("/")
def show_health(visit: Viewing) -> HTMLResponse:
    store, scope = visit.server.store, visit.scope
    line = Timeline.of(store, scope)
    with ThreadPoolExecutor(1) as pool:
        releases = pool.submit(overview.new_releases, store, scope)
        total, runs = health_over_time(store, scope, line.by)
    return visit.page(
        "health.html",
        total=total,
        line=line,
        success=line.buckets(runs, _success),
        latency=line.buckets(runs, _latency),
        tokens=line.buckets(runs, _tokens),
        spend=line.buckets(runs, _spend),
        releases=releases.result(),
    )


@router.get("/panels/findings")
def show_open_findings(visit: Viewing) -> HTMLResponse:
    return visit.page(
        "health_findings.html",
        rules=overview.open_findings(visit.server.store, visit.scope),
        findings=visit.server.queries.findings(visit.scope, FINDINGS_SHOWN, unreviewed=True, priced=False),
    )


@router.get("/panels/pipeline")
async def show_pipeline(visit: Viewing) -> HTMLResponse:
    """Lag and dead letters are every tenant's at once, so they are shown only beside every tenant's runs."""
    store, scope = visit.server.store, visit.scope
    drops, refused, waiting = await asyncio.gather(
        asyncio.to_thread(overview.drops, store, scope),
        asyncio.to_thread(overview.dead_letters, store, scope),
        _backlog(visit),
    )
    return visit.page(
        "health_pipeline.html", drops=drops, refused=refused, waiting=waiting, now=datetime.now(UTC)
    )


async def _backlog(visit: Visit) -> Backlog | None:
    if visit.scope.tenant_hash or not visit.server.settings.kafka:
        return None
    try:
        return await asyncio.wait_for(backlog(visit.server.settings), KAFKA_SECONDS)
    except (KafkaUnavailable, TimeoutError):
        return None


def _success(group: Health) -> list[Cell]:
    return [Cell(group.success_rate, percent(group.success_rate)), charts.counted(group.runs)]


def _tokens(group: Health) -> list[Cell]:
    return [charts.counted(group.ended_tokens, group.usage_complete), charts.counted(group.ended_runs)]


def _spend(group: Health) -> list[Cell]:
    return [charts.dollars(group.ended_cost_usd, group.cost_complete), charts.counted(group.ended_runs)]


def _latency(group: Health) -> list[Cell]:
    return [Cell(ms, display.duration(ms)) for ms in (group.p50_ms, group.p95_ms, group.p99_ms)]
