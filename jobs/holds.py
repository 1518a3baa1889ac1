"""Legal holds. What one covers is neither erased nor expired until it is released."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, Field

from hushtrace.jobs.subjects import runs_of
from hushtrace.privacy.keys import Keyring
from hushtrace.sinks.control import Control
from hushtrace.sinks.removal import NOBODY, Targets, pairs
from hushtrace.sinks.store import Store


class Hold(BaseModel):
    id: str
    tenant_hash: str
    scope: str = Field(description="tenant, subject or run")
    reason: str
    placed_at: datetime
    placed_by: str
    run_id: str = ""
    subjects: list[str] = Field(default=[], description="One person's pseudonyms")


class Holds:
    """A control row names one pseudonym, so that erasure finds it once the hold is released."""

    def __init__(self, store: Store) -> None:
        self._store, self._control = store, Control(store)

    def active(self) -> list[Hold]:
        holds: dict[str, Hold] = {}
        for row in filter(None, self._control.read("hold")["hold"].values()):
            hold = holds.setdefault(row["id"], Hold(**row))
            hold.subjects += filter(None, [row["subject"]])
        return sorted(holds.values(), key=lambda hold: hold.placed_at)

    def place(self, hold: Hold) -> None:
        row = hold.model_dump(mode="json", exclude={"subjects"})
        subjects = enumerate(hold.subjects or [""])
        self._control.put("hold", {f"{hold.id}:{n}": row | {"subject": subject} for n, subject in subjects})

    def span(self, keyring: Keyring) -> None:
        """Name each held subject under the keys that have come since."""
        for hold in self.active():
            aliases = (alias for s in hold.subjects for alias in keyring.aliases(hold.tenant_hash, s))
            if len(subjects := list(dict.fromkeys([*hold.subjects, *aliases]))) > len(hold.subjects):
                self.place(hold.model_copy(update={"subjects": subjects}))

    def release(self, hold: Hold) -> None:
        self._control.put("hold", {f"{hold.id}:{n}": {} for n in range(len(hold.subjects) or 1)})

    def runs(self, hold: Hold) -> set[str]:
        """The runs that a hold on a subject or a run covers."""
        return runs_of(self._store, hold.tenant_hash, hold.subjects, filter(None, [hold.run_id]))

    def spare(self, targets: Targets, holds: Collection[Hold] | None = None) -> Targets:
        """The targets without what these holds, or all, keep."""
        holds = self.active() if holds is None else holds
        runs = pairs((hold.tenant_hash, run) for hold in holds for run in self.runs(hold))
        subjects = pairs((hold.tenant_hash, subject) for hold in holds for subject in hold.subjects)
        tenants = (hold.tenant_hash for hold in holds if hold.scope == "tenant")
        return replace(
            targets,
            kept_runs=_union(targets.kept_runs, runs),
            kept_subjects=_union(targets.kept_subjects, subjects),
            kept_tenants=(*targets.kept_tenants, *tenants),
        )


def _union(*queries: str) -> str:
    return " UNION ALL ".join(f"({query})" for query in queries if query != NOBODY) or NOBODY
