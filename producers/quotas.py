"""The quotas that a producer has heard of, with its own spending added to the server's figures."""

import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from hushtrace.rules.budgets import EACH_SUBJECT, Meter, quota_scope

REMEMBERED_SUBJECTS = 20_000


class _Quota:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.since, self.until = (
            datetime.fromisoformat(given[end]).timestamp() for end in ("since", "until")
        )
        self.key = given["id"], self.since
        self._terms = given["mode"], quota_scope(given["subject"], given["period"]), given["measure"]
        self._limit = Decimal(given["limit"])
        self._spent = {subject: Decimal(amount) for subject, amount in given["spent"].items()}
        self.meters: dict[str, Meter] = {}

    def meter(self, subject: str) -> Meter:
        if subject not in self.meters:
            if len(self.meters) >= REMEMBERED_SUBJECTS:
                del self.meters[next(iter(self.meters))]
            spent = self._spent.get(subject, Decimal(0))
            self.meters[subject] = Meter("quota", *self._terms, self._limit, elsewhere=spent)
        return self.meters[subject]

    def carry_over(self, meters: dict[str, Meter], asked: Mapping[Meter, Decimal]) -> None:
        """The server's figure holds at most what was counted here before it was asked for.

        Taking all of that off never counts a call twice. A figure that lags changes nothing.
        """
        self.meters = meters
        for subject, meter in meters.items():
            meter.mode, meter.limit = self._terms[0], self._limit
            meter.elsewhere = max(meter.elsewhere, self._spent.get(subject, 0) - asked.get(meter, Decimal(0)))


class Quotas:
    """One answer of the server. Callers must take turns."""

    def __init__(self, answer: Mapping[str, Any] | None = None) -> None:
        self._bound: str | None = answer["tenant_hash"] if answer else None
        """The token's tenant, to which the server puts down every run."""
        self._all: list[_Quota] = []
        self._by_owner: dict[tuple[str, str], list[_Quota]] = defaultdict(list)
        for given in answer["quotas"] if answer else ():
            self._all.append(quota := _Quota(given))
            self._by_owner[given["tenant_hash"], given["subject"]].append(quota)
        self._tenants = {tenant for tenant, _ in self._by_owner}

    def cover(self, tenant_hash: str) -> bool:
        return (self._bound or tenant_hash) in self._tenants

    def meters(self, tenant_hash: str, subject: str | None, at: float | None = None) -> list[Meter]:
        """The meters of the periods that hold `at`, or now."""
        if not self._all:
            return []
        at = time.time() if at is None else at
        owners = {"": ""} | ({EACH_SUBJECT: subject, subject: subject} if subject else {})
        return [
            quota.meter(spender)
            for owner, spender in owners.items()
            for quota in self._by_owner.get((self._bound or tenant_hash, owner), ())
            if quota.since <= at < quota.until
        ]

    def counts(self) -> dict[Meter, Decimal]:
        return {meter: meter.counted for quota in self._all for meter in quota.meters.values()}

    def carry_over(self, earlier: "Quotas", asked: Mapping[Meter, Decimal]) -> None:
        meters = {quota.key: quota.meters for quota in earlier._all}
        for quota in self._all:
            quota.carry_over(meters.get(quota.key, {}), asked)
