"""What was spent, on what, against which budgets, and whether providers' bills agree."""

from typing import Literal, get_args

from anyio import from_thread
from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from hushtrace.jobs.reconciliation import books
from hushtrace.jobs.reconciliation.compare import add_up
from hushtrace.jobs.reconciliation.results import Comparison
from hushtrace.queries.results import Cost
from hushtrace.server.api.quotas import QuotaStatus, quota_statuses
from hushtrace.server.web import charts
from hushtrace.server.web.charts import Cell, Timeline
from hushtrace.server.web.visits import Viewing, Visit

Tab = Literal["model", "provider", "tool", "tenant", "profile", "release", "subject", "run"]
ROWS_SHOWN = 15

router = APIRouter()


@router.get("/costs")
def show_costs(visit: Viewing, by: Tab = "model") -> HTMLResponse:
    line, bills = Timeline.of(visit.server.store, visit.scope), _bills(visit)
    spent = visit.server.queries.spending(visit.scope, line.by, by, ROWS_SHOWN + 2)
    groups = [group for group in spent.groups if by != "tool" or dict(group)["tool"]]
    return visit.page(
        "costs.html",
        line=line,
        spend=line.buckets(spent.over_time, _spend),
        total=spent.total,
        failed=spent.failed,
        by=by,
        tabs=[tab for tab in get_args(Tab) if tab != "tenant" or not visit.caller.tenant_hash],
        groups=groups[:ROWS_SHOWN],
        more=len(groups) > ROWS_SHOWN,
        budgets=_budgets(visit),
        bills=bills,
        billed=add_up(bills or []),
    )


def _spend(group: Cost) -> list[Cell]:
    return [charts.dollars(group.cost_usd, group.cost_complete), charts.counted(group.model_calls)]


def _budgets(visit: Visit) -> list[tuple[QuotaStatus, float]] | None:
    """Each quota with the share of it that is spent, fullest first. Quotas are for admins, as in the API."""
    if visit.caller.role != "admin":
        return None
    quotas = quota_statuses(from_thread.run(visit.server.quotas.standing), visit.scope.tenant_hash)
    shares = [(quota, float(quota.spent) / float(quota.limit) if quota.limit else 1.0) for quota in quotas]
    return sorted(shares, key=lambda pair: -pair[1])


def _bills(visit: Visit) -> list[Comparison] | None:
    """The period's days, worst first. A bill covers every tenant, so it has no place beside one of them."""
    if visit.caller.role != "admin" or visit.scope.tenant_hash:
        return None
    rows = books.results(visit.server.store, visit.scope)
    return sorted(rows, key=lambda row: (row.within_tolerance, -abs(float(row.difference or 0)), row.day))
