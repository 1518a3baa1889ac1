"""The routes of erasures and legal holds."""

import asyncio
import secrets
from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from hushtrace.jobs.erasure import Receipt, requests
from hushtrace.jobs.holds import Hold, Holds
from hushtrace.jobs.subjects import pseudonyms, stored_forms
from hushtrace.schemas.fields import MAX_NAME
from hushtrace.server.access import Admin, Limit, UnboundAdmin, one_tenant, tenant_for
from hushtrace.server.directory import Token
from hushtrace.server.services import Server

PATH = "/api/v1/erasures"
BODY_BYTES = 4 << 20
router = APIRouter(prefix="/api/v1", tags=["Erasure"])


class NewHold(BaseModel):
    # A misspelt `subject` would otherwise hold the whole tenant.
    model_config = ConfigDict(extra="forbid")

    tenant: str | None = Field(None, min_length=1, max_length=MAX_NAME)
    subject: str | None = Field(None, min_length=1, description="A user's id or its pseudonym")
    run_id: str | None = Field(None, min_length=1, max_length=MAX_NAME)
    reason: str = Field(min_length=1, max_length=MAX_NAME, description="A case number; it outlives the hold")


class ShownHold(Hold):
    tenant: str
    runs: int | None = Field(description="The stored runs that it covers now; null for a whole tenant")


def _covered(server: Server, caller: Token, asked: str | None) -> str | None:
    tenant = tenant_for(caller, asked, server.directory)
    return tenant.hash if tenant else None


def _named(server: Server, receipts: list[Receipt]) -> list[Receipt]:
    names = server.queries.tenant_names()
    return [r.model_copy(update={"tenant": names[r.tenant_hash]}) for r in receipts]


def _erase(wanted: requests.Request, caller: Token, server: Server) -> Receipt:
    if wanted.everything and not wanted.tenant:
        raise HTTPException(422, "Name the tenant whose data is all to be erased")
    tenant_hash = one_tenant(caller, wanted.tenant, server)
    receipt, tombstones = requests.prepare(server.store, server.keyring, server.redactor, tenant_hash, wanted)
    receipt.requested_by = caller.id
    if wanted.dry_run:
        receipt = requests.rehearse(server.store, server.keyring, receipt, tombstones)
    else:
        terms = receipt.model_dump(include={"scope", "asked", "block"})
        server.control.audit(caller.id, "erasure.request", tenant_hash, erasure=receipt.id, **terms)
        server.erasures.start(receipt, tombstones)
    return _named(server, [receipt])[0]


@router.post("/erasures")
async def erase(wanted: requests.Request, caller: Admin, server: Server) -> Receipt:
    """Answers once the data is hidden. Ask for the receipt until its `state` is no longer `pending`."""
    receipt = await asyncio.to_thread(_erase, wanted, caller, server)
    server.eraser.wake()
    return receipt


@router.get("/erasures")
def list_erasures(
    caller: Admin, server: Server, tenant: str | None = None, limit: Limit = 50
) -> list[Receipt]:
    """Receipts, newest first."""
    return _named(server, server.erasures.receipts.find(_covered(server, caller, tenant), limit=limit))


@router.post("/erasures/sweep")
async def sweep(caller: UnboundAdmin, server: Server) -> list[Receipt]:
    """Finish every unfinished erasure now and give its receipt, then repeat the purge of all others."""
    receipts = await server.schedule.run(server.erasures.sweep)
    await server.schedule.run(server.erasures.check_all)
    return await asyncio.to_thread(_named, server, receipts)


@router.get("/erasures/{erasure_id}")
def get_erasure(erasure_id: str, caller: Admin, server: Server) -> Receipt:
    for receipt in _named(server, server.erasures.receipts.find(caller.tenant_hash, erasure_id)):
        return receipt
    raise HTTPException(404, "There is no such erasure")


@router.post("/holds")
def place_hold(wanted: NewHold, caller: Admin, server: Server) -> ShownHold:
    """Keep a subject's runs, one run or, with neither, a whole tenant from erasure and expiry."""
    if wanted.subject and wanted.run_id:
        raise HTTPException(422, "Hold a subject or a run, not both")
    tenant_hash = one_tenant(caller, wanted.tenant, server)
    hold = Hold(
        id=f"hold_{secrets.token_hex(6)}",
        tenant_hash=tenant_hash,
        scope="subject" if wanted.subject else "run" if wanted.run_id else "tenant",
        reason=server.directory.scrubbed(wanted.reason) or "",
        placed_at=datetime.now(UTC),
        placed_by=caller.id,
    )
    if wanted.subject:
        hold.subjects = pseudonyms(
            server.store, server.keyring, server.redactor, tenant_hash, [wanted.subject]
        )
    if wanted.run_id:
        forms = stored_forms(server.keyring, server.redactor, tenant_hash, "run_id", wanted.run_id)
        sql = "SELECT run_id FROM run_rows WHERE tenant_hash = {t:String} AND run_id IN {ids:Array(String)}"
        if not (found := server.store.query(sql, {"t": tenant_hash, "ids": list(forms)})):
            raise HTTPException(404, "There is no such run")
        hold.run_id = found[0]["run_id"]
    server.control.audit(
        caller.id, "hold.place", tenant_hash, hold=hold.id, scope=hold.scope, reason=hold.reason
    )
    Holds(server.store).place(hold)
    return _shown(server, [hold])[0]


@router.get("/holds")
def list_holds(caller: Admin, server: Server, tenant: str | None = None) -> list[ShownHold]:
    covered = _covered(server, caller, tenant)
    return _shown(server, [h for h in Holds(server.store).active() if covered in (None, h.tenant_hash)])


def _release(hold_id: str, caller: Token, server: Server) -> ShownHold:
    for hold in list_holds(caller, server):
        if hold.id == hold_id:
            server.control.audit(caller.id, "hold.release", hold.tenant_hash, hold=hold.id)
            Holds(server.store).release(hold)
            server.erasures.reopen_held()
            return hold
    raise HTTPException(404, "There is no such hold")


@router.delete("/holds/{hold_id}")
async def release_hold(hold_id: str, caller: Admin, server: Server) -> ShownHold:
    """Erasures that it had suspended go on."""
    hold = await asyncio.to_thread(_release, hold_id, caller, server)
    server.eraser.wake()
    return hold


def _shown(server: Server, holds: list[Hold]) -> list[ShownHold]:
    names = server.queries.tenant_names()
    return [
        ShownHold(
            **vars(hold),
            tenant=names[hold.tenant_hash],
            runs=None if hold.scope == "tenant" else len(Holds(server.store).runs(hold)),
        )
        for hold in holds
    ]
