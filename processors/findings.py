"""A run's findings: what its rules say now, set against what is stored."""

from typing import Any, NamedTuple

import orjson

from hushtrace.rules.loops import Action, Loop, LoopDetector
from hushtrace.rules.policy import PolicyWatch

FIRED, CHECK = "fired:", "check:"
"""Prefixes of the keys of findings that are a function of one event, and so are never withdrawn."""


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
        self.policy = PolicyWatch()
        self.actions: list[Action] = []
        self.fired: list[Fired] = []
        self._loops: list[Finding] = []
        self._restored: list[Finding] = []

    @property
    def loop(self) -> bool:
        return bool(self._detector.loops)

    def restore(self, row: Finding) -> None:
        if not row.key.startswith((FIRED, CHECK)):
            self._restored.append(row)

    def settle(self, version: int) -> list[Finding]:
        """The rows to write: new, changed and withdrawn."""
        fired, self.fired = self.fired, []
        rows = [Finding(*self._run, f.rule, f.key, version, False, f.mode, f.time, f.evidence) for f in fired]
        before, self._restored = self._restored, []
        now: list[Finding] = []
        withdrawn: list[Action] = []
        for former, present in self.policy.settle():
            before += (self._row(*violation) for violation in former.violations)
            now += (self._row(*violation) for violation in present.violations)
            withdrawn += set(former.denials).difference(present.denials)
            self.actions += set(present.denials).difference(former.denials)
        if self.actions or withdrawn:
            self._detector.add(self.actions, withdrawn)
            self.actions = []
            before += self._loops
            self._loops = [self._loop_row(loop) for loop in self._detector.loops]
            now += self._loops
        return rows + _changes(before, now, version) if before or now else rows

    def _row(self, rule: str, key: str, time: int, evidence: dict[str, Any], *wasted: int) -> Finding:
        text = orjson.dumps(evidence).decode()
        return Finding(*self._run, rule, key, 0, False, "observe", time, text, *wasted)

    def _loop_row(self, loop: Loop) -> Finding:
        actions = self._detector.actions
        first, turned, last = actions[loop.first], actions[loop.first + loop.period - 1], actions[loop.last]
        return self._row("loop", first.id, first.time, self._detector.evidence(loop), turned.time, last.time)


def _changes(before: list[Finding], now: list[Finding], version: int) -> list[Finding]:
    stored = {(row.rule, row.key): row._replace(version=0) for row in before}
    changed = [row._replace(version=version) for row in now if stored.pop((row.rule, row.key), None) != row]
    return changed + [row._replace(version=version, deleted=True) for row in stored.values()]
