"""Two runs as one aligned tree."""

from fastapi import APIRouter, HTTPException, Response

from hushtrace.queries import QueryError
from hushtrace.queries.aligned import aligned
from hushtrace.queries.outline import lines
from hushtrace.server.api.diagnosis import compare_runs
from hushtrace.server.api.reads import show_run
from hushtrace.server.web.run import scope_of
from hushtrace.server.web.visits import Viewing

router = APIRouter()


@router.get("/compare")
def compare_page(visit: Viewing, a: str, b: str = "", of: str = "", span: str = "") -> Response:
    scope, b = scope_of(visit, of), b.strip()
    try:
        comparison = compare_runs(a, b, scope, visit.server)
    except (QueryError, HTTPException) as failure:
        # If the first run is at fault, this raises again. Otherwise the user can name another second one.
        run = show_run(a, scope, visit.server)
        fault = failure.detail if isinstance(failure, HTTPException) else str(failure)
        return visit.page("compare_choose.html", section="/runs", run=run, asked=b, fault=fault)
    root, first = aligned(comparison)
    selected = next((row for row in root.walk() if row.key == span), first or root)
    return visit.page(
        "compare.html",
        section="/runs",
        diff=comparison.diff,
        root=root,
        first=first,
        selected=selected,
        lines=lines(root, selected),
    )
