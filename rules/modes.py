"""Which rules are enforced for a tenant's profile."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

EVERY_TENANT = ""


class Modes:
    """Rows of `tenant_hash`, `rule`, `profile` and `mode`. A tenant's own beats that for every tenant."""

    def __init__(self, rows: Iterable[Mapping[str, Any]] = ()) -> None:
        self._modes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for row in rows:
            self._modes[row["tenant_hash"], row["profile"]][row["rule"]] = row["mode"]

    def enforced(self, tenant_hash: str, profile: str) -> frozenset[str]:
        modes = self._modes.get((EVERY_TENANT, profile), {}) | self._modes.get((tenant_hash, profile), {})
        return frozenset(rule for rule, mode in modes.items() if mode == "enforce")
