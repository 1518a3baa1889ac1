"""A run's findings: what its rules say now, set against what is stored."""

from typing import NamedTuple

import orjson

from hushtrace.rules.loops import Action, LoopDetector


class Finding(NamedTuple):
    tenant_hash: str
    run_id: str
    rule: str
    key: str
    version: int
    deleted: bool
    mode: str
    time: int
    evidence: str
    wasted_from: int = 0
    """For a loop, when its first turn ended and when its last action did, in Unix microseconds."""
    wasted_until: int = 0


class Fired(NamedTuple):
    rule: str
    key: str
    mode: str
    time: int
    evidence: str


class Findings:
    def __init__(self, tenant_hash: str, run_id: str) -> None:
        self._run = (tenant_hash, run_id)
        self._detector = LoopDetector()
        self.actions: list[Action] = []
        self.fired: list[Fired] = []
        self._stored: dict[str, Finding] = {}

    @property
    def loop(self) -> bool:
        return bool(self._detector.loops)

    def restore(self, row: Finding) -> None:
        if row.rule == "loop" and not row.key.startswith("fired:"):
            self._stored[row.key] = row

    def settle(self, version: int) -> list[Finding]:
        fired, self.fired = self.fired, []
        rows = [Finding(*self._run, f.rule, f.key, version, False, f.mode, f.time, f.evidence) for f in fired]
        return rows + self._settle_loops(version)

    def _settle_loops(self, version: int) -> list[Finding]:
        """The rows to write: new, changed and withdrawn. A finding keeps the mode it was raised in."""
        if not self.actions:
            return []
        self._detector.add(self.actions)
        self.actions = []
        stored, self._stored, rows = self._stored, {}, []
        for loop in self._detector.loops:
            first = self._detector.actions[loop.first]
            evidence = orjson.dumps(self._detector.evidence(loop)).decode()
            row = old = stored.pop(first.id, None)
            actions = self._detector.actions
            wasted = actions[loop.first + loop.period - 1].time, actions[loop.last].time
            if row is None or (row.evidence, row.wasted_from, row.wasted_until) != (evidence, *wasted):
                mode = old.mode if old else "observe"
                rows.append(
                    row := Finding(
                        *self._run, "loop", first.id, version, False, mode, first.time, evidence, *wasted
                    )
                )
            self._stored[first.id] = row
        return rows + [row._replace(version=version, deleted=True) for row in stored.values()]
