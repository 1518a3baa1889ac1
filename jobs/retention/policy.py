"""The terms of retention, by purpose: built-in, then those set for every tenant, then a tenant's own."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, get_args

from pydantic import BaseModel, Field

from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store

Purpose = Literal["traces", "summaries", "fixtures", "ledger", "audit", "diagnostics"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)
MAX_DAYS = 18_000
"""A cut-off must lie after 1970."""
EVERYONE = ""
"""In place of a tenant: the terms for all, which also govern rows that belong to none."""


class PolicyError(ValueError):
    """The terms make no sense together. The message says why."""


class Terms(BaseModel):
    purpose: Purpose
    days: int
    hot_days: int | None = Field(
        default=None, description="Traces only: when their events move to the archive"
    )
    basis: str = Field(description="The legal basis for keeping this so long")
    source: Literal["built-in", "all tenants", "tenant"] = "built-in"


_BUILT_IN = {
    terms.purpose: terms
    for terms in (
        Terms(purpose="traces", days=365, hot_days=30, basis="Legitimate interest: running the service"),
        Terms(purpose="summaries", days=7, basis="Legitimate interest: diagnosing faults"),
        Terms(purpose="fixtures", days=14, basis="Legitimate interest: reproducing faults"),
        Terms(purpose="ledger", days=2557, basis="Legal obligation: accounting records"),
        Terms(purpose="audit", days=1096, basis="Legal obligation: accountability"),
        Terms(purpose="diagnostics", days=30, basis="Legitimate interest: operating Hushtrace"),
    )
}


class Policy:
    """The terms as stored when this was made."""

    def __init__(self, store: Store) -> None:
        self._control = Control(store)
        rows = self._control.read("retention")["retention"]
        self._set = {key: Terms(**row) for key, row in rows.items() if row}

    def terms(self, tenant: str, purpose: Purpose) -> Terms:
        own, shared = (self._set.get(f"{purpose} {whose}") for whose in (tenant, EVERYONE))
        return own or shared or _BUILT_IN[purpose]

    def tenants(self) -> list[str]:
        """Those with terms of their own."""
        return sorted({key.partition(" ")[2] for key in self._set} - {EVERYONE})

    def cutoffs(
        self, tenants: Iterable[str], purpose: Purpose, now: datetime, hot: bool = False
    ) -> dict[str, datetime]:
        """By tenant, the time before which data has expired or, with `hot`, leaves the hot store."""
        chosen = {tenant: self.terms(tenant, purpose) for tenant in tenants}
        return {
            tenant: now - timedelta(days=terms.hot_days if hot and terms.hot_days else terms.days)
            for tenant, terms in chosen.items()
        }

    def change(
        self, tenant: str, purpose: Purpose, days: int | None, hot_days: int | None, basis: str
    ) -> None:
        """Change what is given, for `save` to store. Raises `PolicyError`."""
        old = self.terms(tenant, purpose)
        if hot_days is not None and purpose != "traces":
            raise PolicyError("Only traces are archived, so only they have hot days")
        if purpose == "diagnostics" and tenant != EVERYONE:
            raise PolicyError("Diagnostics belong to no tenant; set them for all")
        days = days or old.days
        if hot_days and hot_days > days:
            raise PolicyError(f"Traces cannot be hot for {hot_days} days and be kept for only {days}")
        hot_days = hot_days or (old.hot_days and min(old.hot_days, days))
        source: Literal["tenant", "all tenants"] = "tenant" if tenant else "all tenants"
        terms = Terms(purpose=purpose, days=days, hot_days=hot_days, basis=basis, source=source)
        self._set[f"{purpose} {tenant}"] = terms
        self._check()

    def reset(self, tenant: str, purpose: Purpose) -> None:
        """Go back to the terms beneath, for `save` to store. Raises `PolicyError`."""
        self._set.pop(f"{purpose} {tenant}", None)
        self._check()

    def save(self, tenant: str, purpose: Purpose) -> None:
        terms = self._set.get(key := f"{purpose} {tenant}")
        self._control.put("retention", {key: terms.model_dump() if terms else {}})

    def _check(self) -> None:
        for tenant in (EVERYONE, *self.tenants()):
            traces, ledger = self.terms(tenant, "traces").days, self.terms(tenant, "ledger").days
            if ledger < traces:
                whose = f" of tenant {tenant}" if tenant else ""
                raise PolicyError(
                    f"The ledger{whose} ({ledger} days) must be kept as long as its traces ({traces} days)"
                )
