"""A request to erase, and the tombstones that it comes to."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hushtrace.jobs.erasure import expansion
from hushtrace.jobs.erasure.purge import survey
from hushtrace.jobs.erasure.receipts import Receipt
from hushtrace.jobs.stores import stores
from hushtrace.jobs.subjects import is_pseudonym, pseudonyms_by_id, stored_forms
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.fields import MAX_NAME
from hushtrace.sinks.removal import pairs
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Kind, Tombstone

MAX_IDS = 50_000
_Ids = Annotated[list[Annotated[str, Field(min_length=1, max_length=1024)]], Field(max_length=MAX_IDS)]


class Request(BaseModel):
    # A misspelt `dry_run` would otherwise erase.
    model_config = ConfigDict(extra="forbid")

    tenant: str | None = Field(default=None, min_length=1, max_length=MAX_NAME)
    subjects: _Ids = Field(default=[], description="Users' ids, or their pseudonyms")
    runs: _Ids = []
    everything: bool = Field(default=False, description="The whole tenant")
    block: bool = Field(default=False, description="Drop later activity too, for good")
    dry_run: bool = False

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.subjects) + bool(self.runs) + self.everything != 1:
            raise ValueError("name subjects, or runs, or everything of a tenant")
        if self.block and self.runs:
            raise ValueError("block is for subjects and tenants; an erased run always stays out")
        return self

    @property
    def scope(self) -> Kind:
        return "subject" if self.subjects else "run" if self.runs else "tenant"


def prepare(
    store: Store, keyring: Keyring, redactor: Redactor, tenant_hash: str, request: Request
) -> tuple[Receipt, list[Tombstone]]:
    """A new job's receipt and tombstones, with those of its runs. Nothing is written."""
    now, job = datetime.now(UTC), f"er_{secrets.token_hex(8)}"
    forms = {id: stored_forms(keyring, redactor, tenant_hash, "run_id", id) for id in request.runs}
    if request.subjects:
        forms = pseudonyms_by_id(store, keyring, redactor, tenant_hash, request.subjects)
    named = sorted(set().union(*forms.values())) if forms else [""]
    tombstones = [Tombstone(tenant_hash, request.scope, target, now, request.block, job) for target in named]
    column = "subject_hash" if request.subjects else "run_id"
    sql = f"""SELECT DISTINCT {column} AS id FROM run_rows
        WHERE tenant_hash = {{tenant:String}} AND {column} IN {{ids:Array(String)}}"""
    stored = {row["id"] for row in store.query(sql, {"tenant": tenant_hash, "ids": named})}
    receipt = Receipt(
        id=job,
        tenant_hash=tenant_hash,
        scope=request.scope,
        requested_at=now,
        block=request.block,
        by_raw_id=not all(map(is_pseudonym, request.subjects)),
        asked=len(forms),
        unmatched=sum(stored.isdisjoint(found) for found in forms.values()),
        reason="The data is hidden, and waits for removal",
    )
    return receipt, tombstones + expansion.further_runs(store, tombstones)


def rehearse(store: Store, keyring: Keyring, receipt: Receipt, tombstones: list[Tombstone]) -> Receipt:
    """What the job would find, and what would stand in its way."""
    runs = pairs((t.tenant_hash, t.target) for t in tombstones if t.kind == "run")
    if receipt.scope == "tenant":
        runs = expansion.tenant_runs(tombstones[0])
    subjects = pairs((t.tenant_hash, t.target) for t in tombstones if t.kind == "subject")
    survey(
        store,
        keyring,
        receipt,
        replace(expansion.targets(tombstones), runs=runs, subjects=subjects),
        stores(store),
    )
    for line in receipt.stores:
        line.state = "stored"
    return receipt.model_copy(
        update={"id": "", "state": "dry_run", "reason": "Nothing was hidden or removed"}
    )
