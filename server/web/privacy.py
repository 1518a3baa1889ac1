"""Erasures and their receipts, retention, legal holds and the audit log."""

from datetime import timedelta
from typing import Annotated, Literal

from anyio import from_thread
from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import AwareDatetime, BaseModel, ValidationError

from hushtrace.jobs.erasure import requests
from hushtrace.queries import Scope
from hushtrace.server.api import erasure, holds, retention
from hushtrace.server.web.visits import Administering, Visit

router = APIRouter(prefix="/privacy")

PAGE = 50


class ErasureForm(BaseModel):
    owner: str = ""
    kind: Literal["subjects", "runs"] = "subjects"
    ids: str = ""
    block: bool = False
    step: Literal["edit", "rehearse", "erase"] = "rehearse"

    def request(self) -> requests.Request:
        """An id that is misread would be reported as erased, so a doubtful line is refused."""
        lines = [line.strip() for line in self.ids.splitlines()]
        for number, line in enumerate(lines, 1):
            if not line.isprintable():
                raise HTTPException(422, f"Line {number} has a tab or an invisible character")
        if not any(lines):
            raise HTTPException(422, "Give at least one id")
        terms = {"tenant": self.owner or None, "block": self.block, "dry_run": self.step != "erase"}
        try:
            return requests.Request.model_validate(terms | {self.kind: list(filter(None, lines))})
        except ValidationError as error:
            raise HTTPException(422, error.errors()[0]["msg"].removeprefix("Value error, ")) from None


@router.get("")
def erasures_page(visit: Administering) -> Response:
    return _erasures(visit, ErasureForm(owner=visit.request.query_params.get("tenant", "")))


@router.post("")
def erase_from_page(visit: Administering, form: Annotated[ErasureForm, Form()]) -> Response:
    """A dry run is answered in place: a redirect would have to put the ids in an address."""
    if form.step == "edit":
        return _erasures(visit, form)
    try:
        receipt = from_thread.run(erasure.erase, form.request(), visit.caller, visit.server)
    except HTTPException as refusal:
        if refusal.status_code == 403:
            raise
        return _erasures(visit, form, refusal.detail)
    if form.step == "erase":
        return visit.redirect(f"/privacy/erasures/{receipt.id}")
    return visit.page("dry_run.html", receipt=receipt, form=form)


@router.get("/erasures/{erasure_id}")
def receipt_page(visit: Administering, erasure_id: str) -> Response:
    return visit.page("receipt.html", receipt=erasure.get_erasure(erasure_id, visit.caller, visit.server))


@router.get("/retention")
def retention_page(visit: Administering) -> Response:
    tenant = visit.scope.tenant_hash
    return visit.page(
        "retention.html",
        overview=retention.show(Scope(tenant), visit.server),
        holds=holds.list_holds(visit.caller, visit.server, tenant),
    )


@router.get("/audit")
def audit_page(visit: Administering, after: AwareDatetime | None = None) -> Response:
    server = visit.server
    entries = server.control.audit_log(visit.scope.tenant_hash, None, after, PAGE + 1)
    # The next page ends just past its own first entry, so none that shares a time is skipped.
    older = entries[PAGE].time + timedelta(microseconds=1) if len(entries) > PAGE else None
    return visit.page(
        "audit.html",
        entries=entries[:PAGE],
        after=after,
        older=older and older.isoformat(),
        tenants=server.queries.tenant_names(),
        actors={token.id: token.name for token in server.directory.tokens(visit.caller.tenant_hash)},
    )


def _erasures(visit: Visit, form: ErasureForm, fault: str = "") -> Response:
    receipts = erasure.list_erasures(visit.caller, visit.server, visit.scope.tenant_hash, PAGE + 1)
    return visit.page(
        "erasures.html", form=form, fault=fault, receipts=receipts[:PAGE], more=len(receipts) > PAGE
    )
