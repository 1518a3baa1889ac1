"""The list of runs, with its filters and the search by any id."""

from dataclasses import replace
from typing import Annotated, get_args
from zlib import crc32

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import TypeAdapter, ValidationError

from hushtrace.queries import Run, Scope
from hushtrace.queries.search import RunFilter, Status, cursor
from hushtrace.server.web.visits import Viewing

router = APIRouter()

PAGE = 50
FILTERS = {
    "q": "Any id",
    "id": "Id",
    "outcome": "Outcome",
    "status": "Status",
    "profile": "Profile",
    "release": "Release",
    "error": "Error code",
    "finding": "Finding",
    "tool": "Tool",
    "step": "Step",
    "label": "Step label",
    "empty": "No results from",
    "request": "Request",
    "trace": "Trace",
    "conversation": "Conversation",
    "subject": "User",
    "top_level": "Top-level runs",
}
_FILTER = TypeAdapter(RunFilter)


@router.get("/runs")
def runs_page(visit: Viewing, after: str = "") -> Response:
    query = visit.request.query_params
    given = {name: value for name in FILTERS if (value := query.get(name, "").strip())}
    wanted = _wanted(given)
    if not wanted.top_level:
        given.pop("top_level", None)
    if "q" in given and not any(query.get(name) for name in ("period", "since", "until")):
        visit = replace(visit, period="all", scope=Scope(visit.scope.tenant_hash))
    found = visit.server.queries.runs(visit.scope, given.get("subject"), PAGE + 1, wanted, after or None)
    searched = given.keys() == {"q"} and not after and "hx-request" not in visit.request.headers
    if searched and len(found) <= PAGE and (run := only_run(found)):
        return visit.redirect("/run", id=run.run_id, of=run.tenant_hash)
    return visit.page(
        "runs.html",
        runs=found[:PAGE],
        after=after,
        older=cursor(found[PAGE - 1]) if len(found) > PAGE else None,
        given=given,
        names=FILTERS,
        statuses=get_args(Status),
        row_id=_row_id,
    )


@router.get("/runs/compare")
def compare_chosen(visit: Viewing, pick: Annotated[list[str] | None, Query()] = None) -> Response:
    """Each `pick` is a tenant's pseudonym, a space and a run's id."""
    if not pick or len(pick) != 2:
        raise HTTPException(400, "Choose two runs to compare")
    (tenant, _, a), (other, _, b) = (chosen.partition(" ") for chosen in pick)
    return visit.redirect("/compare", a=a, b=b, of=tenant if tenant == other else None)


def only_run(found: list[Run]) -> Run | None:
    """The one run that was found. Its sub-agents share its request and trace, and do not count as others."""
    keys = {(run.tenant_hash, run.run_id) for run in found}
    tops = [run for run in found if (run.tenant_hash, run.parent_run_id) not in keys]
    return tops[0] if len(tops) == 1 else None


def _wanted(given: dict[str, str]) -> RunFilter:
    try:
        return _FILTER.validate_python(given | {"id": given.get("q") or given.get("id")})
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(400, f"The filter `{fault['loc'][0]}`: {fault['msg']}") from None


def _row_id(run: Run) -> str:
    """The same in each refresh, so that focus stays on its row."""
    return f"r{crc32(f'{run.tenant_hash} {run.run_id}'.encode()):x}"
