"""What a run's policy decisions prove about the tools that it ran."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from hushtrace.rules.loops import Action, action


class Declaration(NamedTuple):
    """What an administrator has said of a tool."""

    polling: bool = False
    needs_decision: bool = False


Declarations = Mapping[tuple[str, str], Declaration]
"""By tenant and tool. The tenant "" stands for all that have no declaration of their own."""
UNDECLARED = Declaration()


def declared(declarations: Declarations, tenant_hash: str, tool: str) -> Declaration:
    return declarations.get((tenant_hash, tool)) or declarations.get(("", tool), UNDECLARED)


class Fact(NamedTuple):
    """A decision on a call, or its completion, which may repeat the decision. Facts sort by time."""

    time: int
    ran: bool
    policy: str
    id: str
    attempt: str
    step: int | None
    tool: str
    arguments: str
    state_version: int | None
    ordinal: int | None = None
    turn: int | None = None


class Violation(NamedTuple):
    rule: str
    key: str
    time: int
    evidence: dict[str, Any]


class Ruling(NamedTuple):
    violations: tuple[Violation, ...] = ()
    denials: tuple[Action, ...] = ()
    """The attempts of a call that was denied and never ran."""


class PolicyWatch:
    """Takes facts in any order. Only a call that was denied, or needs a decision, is ever judged."""

    def __init__(self) -> None:
        self._facts: dict[Hashable, list[Fact]] = {}
        self._required: dict[Hashable, bool] = {}
        self._rulings: dict[Hashable, Ruling] = {}
        self._changed: set[Hashable] = set()

    def add(self, call: Hashable, fact: Fact, needs_decision: bool) -> None:
        self._facts.setdefault(call, []).append(fact)
        if needs_decision or fact.policy == "deny" or call in self._required:
            self._required[call] = needs_decision or self._required.get(call, False)
            self._changed.add(call)

    def settle(self) -> Iterator[tuple[Ruling, Ruling]]:
        """The former and the present ruling on each call with new facts."""
        while self._changed:
            call = self._changed.pop()
            former = self._rulings.get(call, Ruling())
            self._rulings[call] = present = _judge(sorted(self._facts[call]), self._required[call])
            yield former, present


def _judge(facts: list[Fact], required: bool) -> Ruling:
    if not any(fact.ran for fact in facts):
        denied = {fact.attempt: fact for fact in reversed(facts) if fact.policy == "deny"}
        return Ruling(denials=tuple(map(_denial, denied.values())))
    undecided = required and not any(fact.policy in ("allow", "deny") for fact in facts)
    violations, standing = [], ""
    for fact in facts:
        # Asking does not lift a denial.
        standing = fact.policy if fact.policy in ("allow", "deny") else standing
        if fact.ran and (undecided or standing == "deny"):
            evidence = {"tool": fact.tool} | ({} if fact.step is None else {"step": fact.step})
            rule = "no_decision" if undecided else "ran_after_denial"
            violations.append(Violation(rule, fact.id, fact.time, evidence))
    return Ruling(tuple(violations))


def _denial(f: Fact) -> Action:
    what = (f.tool, f.arguments, "", False, True, False)
    return action(f.step, f.time, f.id, *what, f.state_version, None, f.ordinal, f.turn)
