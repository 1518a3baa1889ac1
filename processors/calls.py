"""Group a run's attempts into logical calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hushtrace.processors.bills import Bill
from hushtrace.sinks.columns import Units

_RANKS = {"uncertain": 0, "denied": 1}
_ENDED, _ANSWERED = 2, 3
DEEPEST_WRAPPING = 4
Role = tuple[bool, str, bool, bool, str]
"""Whether an attempt is a tool's, its state, whether it is a retry and its call's last, and its tool."""


@dataclass(slots=True, eq=False)
class Attempt:
    """One span of a call, as its most telling event has it: its ending, else a denial, else its start."""

    id: str
    call_id: str
    event_id: str
    is_tool: bool
    state: str
    start: int
    number: int
    bill: Bill | None
    incidental: bool
    tool: str
    retry: bool = False
    role: Role | None = None
    wraps: bool = False
    """It repeats model spans below it, which are charged in its place."""
    wrapper: "Attempt | None" = None
    """The span above it that recorded the same call."""

    def best_bill(self) -> Bill | None:
        """Its own bill, or its wrapper's if that is more detailed."""
        best, outer = self.bill, self.wrapper
        for _ in range(DEEPEST_WRAPPING):
            if not (best and outer and outer.bill):
                break
            if outer.bill.detail > best.detail:
                best = outer.bill
            outer = outer.wrapper
        return best

    def rank(self) -> tuple[int, str]:
        answered = self.bill and self.bill.response_id
        return _ANSWERED if answered else _RANKS.get(self.state, _ENDED), self.event_id


class Calls:
    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}
        self._calls: dict[str, list[Attempt]] = {}
        self._changed: set[str] = set()
        self._replaced: list[Attempt] = []
        self._roles: defaultdict[Role, int] = defaultdict(int)
        self.denied: set[str] = set()
        """The spans that a policy refused, whether or not they then ran."""

    def add(self, attempt: Attempt) -> None:
        """A provider's answer was billed whatever else its span says, so nothing replaces one."""
        known = self._attempts.get(attempt.id)
        if known and not known.rank()[0] == attempt.rank()[0] == _ANSWERED:
            if known.rank() > attempt.rank():
                attempt.bill = None
                return
            self._calls[known.call_id].remove(known)
            self._changed.add(known.call_id)
            self._replaced.append(known)
            known.bill = None
        self._attempts[attempt.id] = attempt
        self._calls.setdefault(attempt.call_id, []).append(attempt)
        self._changed.add(attempt.call_id)

    def settle(self) -> Iterator[Attempt]:
        """Count again each call that has new events, and yield the attempts whose charge may have changed.

        An attempt repeats the one before it unless that one succeeded and this one is a first try:
        a run that is opened again for a further turn starts its numbering over.
        """
        roles = self._roles
        for attempt in self._replaced:
            if attempt.role:
                roles[attempt.role] -= 1
            yield attempt
        for call_id in self._changed:
            attempts, last = self._calls[call_id], True
            if len(attempts) > 1:
                attempts.sort(key=lambda attempt: (attempt.start, attempt.id, attempt.event_id))
            for index in range(len(attempts) - 1, -1, -1):
                attempt = attempts[index]
                attempt.retry = index > 0 and (attempts[index - 1].state != "completed" or attempt.number > 1)
                role = (attempt.is_tool, attempt.state, attempt.retry, last, attempt.tool)
                last = not attempt.retry
                if role != attempt.role:
                    if attempt.role:
                        roles[attempt.role] -= 1
                    roles[role] += 1
                    attempt.role = role
                    if attempt.bill:
                        yield attempt
        self._changed.clear()
        self._replaced.clear()

    def counts(self) -> tuple[int, int, int, int]:
        """Tool calls, those whose last attempt failed, retries, and attempts with no recorded outcome."""
        tools = failed = retries = uncertain = 0
        for (is_tool, state, retry, last, _), count in self._roles.items():
            if is_tool and last and state != "denied":
                tools += count
                failed += count * (state == "failed")
            retries += count * retry
            uncertain += count * (state == "uncertain")
        return tools, failed, retries, uncertain

    def tool_counts(self) -> tuple[Units, int, int]:
        """The calls made of each tool, those proposed of any, and those denied."""
        made: dict[str, int] = {}
        proposed = 0
        for (is_tool, state, _, last, tool), count in self._roles.items():
            if is_tool and last and count:
                proposed += count
                if state != "denied":
                    made[tool] = made.get(tool, 0) + count
        roles = (self._attempts[span].role for span in self.denied if span in self._attempts)
        return tuple(sorted(made.items())), proposed, sum(role[0] and role[3] for role in roles if role)
