"""Pair a run's events into attempts, and attempts into logical calls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from hushtrace.processors.bills import Bill, bill

_STATES = {"ok": "completed", "error": "failed", "limit": "failed", "cancelled": "cancelled"}
_REQUESTED, _DENIED, _ENDED = range(3)


class Attempt:
    """One span of a call. Its most telling event gives its state and its bill."""

    __slots__ = ("bill", "call_id", "id", "is_tool", "number", "rank", "retry", "role", "start", "state")

    def __init__(self, id: str, start: int) -> None:
        self.id, self.start, self.call_id, self.number = id, start, "", 0
        self.rank = (-1, "")
        self.is_tool, self.retry, self.state = False, False, "uncertain"
        self.bill: Bill | None = None
        self.role: tuple[bool, str, bool, bool] | None = None


class Calls:
    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}
        self._calls: dict[str, list[Attempt]] = {}
        self._changed: set[str] = set()
        self._roles: defaultdict[tuple[bool, str, bool, bool], int] = defaultdict(int)

    def add(self, event: Mapping[str, Any], time: int, is_tool: bool) -> None:
        get = event.get
        status = get("status")
        id = get("span_id") or (status and event["event_id"])
        if not id:
            return
        start = time - int((get("duration_ms") or 0) * 1000)
        call_id = get("call_id") or ""
        if (attempt := self._attempts.get(id)) is None:
            attempt = self._attempts[id] = Attempt(id, start)
            self._join(attempt, call_id)
        elif call_id > attempt.call_id:
            self._calls[attempt.call_id or id].remove(attempt)
            self._changed.add(attempt.call_id or id)
            self._join(attempt, call_id)
        self._changed.add(attempt.call_id or id)
        if start < attempt.start:
            attempt.start = start
        if (number := get("attempt") or 0) > attempt.number:
            attempt.number = number
        rank = (_ENDED if status else _DENIED if get("policy") == "deny" else _REQUESTED, event["event_id"])
        if rank > attempt.rank:
            attempt.rank, attempt.is_tool = rank, is_tool
            attempt.state = _STATES[status] if status else "denied" if rank[0] == _DENIED else "uncertain"
            attempt.bill = bill(event, start, is_tool) if status or not is_tool else None

    def _join(self, attempt: Attempt, call_id: str) -> None:
        attempt.call_id = call_id
        self._calls.setdefault(call_id or attempt.id, []).append(attempt)

    def settle(self) -> Iterator[Attempt]:
        """Count again each call that has new events, and yield those of its attempts that are billed.

        An attempt repeats the one before it unless that one succeeded and this one is a first try:
        a run that is opened again for a further turn starts its numbering over.
        """
        roles = self._roles
        for call_id in self._changed:
            attempts = self._calls[call_id]
            if len(attempts) > 1:
                attempts.sort(key=lambda attempt: (attempt.start, attempt.id))
            following = None
            for index in range(len(attempts) - 1, -1, -1):
                attempt = attempts[index]
                attempt.retry = index > 0 and (attempts[index - 1].state != "completed" or attempt.number > 1)
                role = (attempt.is_tool, attempt.state, attempt.retry, not (following and following.retry))
                if attempt.role:
                    roles[attempt.role] -= 1
                roles[role] += 1
                attempt.role, following = role, attempt
                if attempt.bill:
                    yield attempt
        self._changed.clear()

    def counts(self) -> tuple[int, int, int, int]:
        """Tool calls, those whose last attempt failed, retries, and attempts with no recorded outcome."""
        tools = failed = retries = uncertain = 0
        for role, count in self._roles.items():
            is_tool, state, retry, last = role
            if is_tool and last and state != "denied":
                tools += count
                failed += count * (state == "failed")
            retries += count * retry
            uncertain += count * (state == "uncertain")
        return tools, failed, retries, uncertain
