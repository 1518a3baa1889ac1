"""The server's watch over quotas: one reading of the ledger serves every producer, and raises findings."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from hushtrace.queries.quotas import Aliases, Quota, Spend, spending
from hushtrace.rules.budgets import Firing, period_bounds, plain, quota_scope
from hushtrace.schemas.records import dumps

if TYPE_CHECKING:
    from hushtrace.server.services import Services

log = logging.getLogger(__name__)

READ_SECONDS = 2.0
_REST = 10
"""A slow reading is followed by a pause this many times as long, so that it cannot crowd out others."""


class Standing:
    """The rules at one moment: quotas with what was spent of them, modes, and declared tools."""

    def __init__(
        self,
        quotas: list[Quota],
        spends: list[Spend],
        now: datetime,
        control: dict[str, dict[str, Any]],
        aliases: Aliases,
    ) -> None:
        self.quotas, self.now, self._control, self._aliases = quotas, now, control, aliases
        self.spends: dict[str, list[Spend]] = defaultdict(list)
        for spend in spends:
            self.spends[spend.quota].append(spend)
        self._answers: dict[str | None, bytes] = {}

    def answer(self, tenant_hash: str | None) -> bytes:
        """What producers of one tenant, or with None of all, must enforce."""
        if tenant_hash not in self._answers:
            chosen = (q for q in self.quotas if q.mode == "enforce" and tenant_hash in (None, q.tenant_hash))
            quotas = [shown for quota in chosen for shown in self._shown(quota)]
            modes = self._rows("mode", tenant_hash, "rule", "profile", "mode")
            tools = self._rows("tool", tenant_hash, "tool", "polling", "needs_decision")
            answer = {"tenant_hash": tenant_hash, "quotas": quotas, "modes": modes, "tools": tools}
            self._answers[tenant_hash] = dumps(answer)
        return self._answers[tenant_hash]

    def _rows(self, kind: str, tenant_hash: str | None, *fields: str) -> list[dict[str, Any]]:
        return [
            {field: row.get(field) for field in ("tenant_hash", *fields)}
            for row in self._control[kind].values()
            if row and (not row["tenant_hash"] or tenant_hash in (None, row["tenant_hash"]))
        ]

    def _shown(self, quota: Quota) -> Iterator[dict[str, Any]]:
        """A producer knows a user by one key's pseudonym, so each key's is given."""
        since, until = period_bounds(quota.period, self.now)
        spent = {
            alias: plain(spend.amount)
            for spend in self.spends[quota.id]
            for alias in self._aliases(quota.tenant_hash, spend.subject)
        }
        terms = quota.model_dump(mode="json", exclude={"tenant"})
        for number, subject in enumerate(self._aliases(quota.tenant_hash, quota.subject)):
            whose = {"id": f"{quota.id}.{subject}", "subject": subject} if number else {}
            yield terms | whose | {"since": since, "until": until, "spent": spent}

    def reached(self) -> Iterator[tuple[Quota, Spend]]:
        for quota in self.quotas:
            yield from ((quota, s) for s in self.spends[quota.id] if s.amount >= quota.limit and s.run_id)


class QuotaWatch:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._standing: Standing | None = None
        self._reading = asyncio.Lock()
        self._reported: set[str] = set()
        self.changing = asyncio.Lock()

    def stored(self) -> list[Quota]:
        rules = self._services.control.read("rule")["rule"]
        quotas = {key: Quota(**rule) for key, rule in sorted(rules.items()) if rule.get("type") == "quota"}
        personal = any(quota.subject not in ("", "*") for quota in quotas.values())
        erased = self._services.control.erased("rule") if personal else ()
        return [quota for key, quota in quotas.items() if key not in erased]

    async def standing(self) -> Standing:
        """The latest reading, which stays in force through an outage."""
        return self._standing or await self.read()

    async def read(self) -> Standing:
        async with self._reading:
            self._standing = await asyncio.to_thread(self._read)
            return self._standing

    def _read(self) -> Standing:
        quotas, now = self.stored(), datetime.now(UTC)
        control = self._services.control.read("mode", "tool")
        aliases = cache(self._services.keyring.aliases)
        return Standing(quotas, spending(self._services.store, quotas, now, aliases), now, control, aliases)

    async def follow(self) -> None:
        """Keep reading until cancelled."""
        failing, pause = False, READ_SECONDS
        while True:
            await asyncio.sleep(pause)
            try:
                began = time.monotonic()
                standing = await self.read()
                pause = max(READ_SECONDS, _REST * (time.monotonic() - began))
                await self._report(standing)
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("Quotas stand as last read (%s)", type(error).__name__)
                failing = True

    async def _report(self, standing: Standing) -> None:
        """One finding for each quota, subject and period, sent as an event like any other."""
        events = dict(self._event(quota, spend, standing.now) for quota, spend in standing.reached())
        if new := events.keys() - self._reported:
            new -= await asyncio.to_thread(self._already_found, new)
        if new:
            lines = b"\n".join(dumps(events[id]) for id in new)
            batch = await asyncio.to_thread(self._services.pipeline.intake.lines, lines, "quota")
            await self._services.delivery.deliver(batch)
        self._reported = set(events)

    def _already_found(self, ids: set[str]) -> set[str]:
        sql = "SELECT key FROM findings WHERE rule = 'quota' AND key IN {keys:Array(String)}"
        rows = self._services.store.query(sql, {"keys": [f"fired:{id}" for id in ids]})
        return {row["key"].removeprefix("fired:") for row in rows}

    def _event(self, quota: Quota, spend: Spend, now: datetime) -> tuple[str, dict[str, Any]]:
        occasion = f"{quota.id} {plain(quota.limit)} {spend.subject} {period_bounds(quota.period, now)[0]}"
        id = f"{self._services.keyring.identity(occasion.encode())[:16]}.q"
        scope = quota_scope(quota.subject, quota.period)
        # Whatever the quota's mode, the server itself stopped nothing.
        firing = Firing(
            "quota", "observe", scope, quota.measure, quota.limit, spend.amount, spend.unknown_calls
        )
        place = {"tenant_hash": quota.tenant_hash, "run_id": spend.run_id, "trace_id": spend.trace_id}
        event = {"event": "rule_fired", "event_id": id, "time": spend.time, "incidental": True}
        return id, event | place | firing._asdict()
