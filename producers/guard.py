"""Apply rules in the agent's own process: before each step or call, and as usage becomes known."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hushtrace.producers.budget import Budget, load_price_table
from hushtrace.producers.loops import LoopWatch
from hushtrace.producers.quotas import Quotas
from hushtrace.producers.violations import BudgetExceeded, RuleViolation
from hushtrace.rules.budgets import Firing, Meter
from hushtrace.rules.modes import Modes
from hushtrace.rules.policy import Declaration, Declarations, declared
from hushtrace.schemas.settings import ConfigurationError, Settings

if TYPE_CHECKING:
    from hushtrace.pricing.prices import Prices
    from hushtrace.producers.calls import Call, ToolCall
    from hushtrace.producers.runs import Run

REMEMBERED_REQUESTS = 10_000
_lock = threading.RLock()
"""Over every meter. It is held for arithmetic alone."""


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def rule_names(given: object) -> frozenset[str] | None:
    """The names in an `enforce` option, or None if it is not a collection of them."""
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple | set | frozenset) and all(isinstance(name, str) for name in names):
        return frozenset(names)
    return None


class Rulebook:
    """One recorder's rules. It gives a guard only to runs that some rule applies to."""

    guards_all = False
    """In a replay, where no call may take the plain path."""

    def __init__(self, settings: Settings, budget: Budget | None, enforce: Collection[str]) -> None:
        if budget is not None and not isinstance(budget, Budget):
            raise ConfigurationError("budget must be a Budget")
        if (names := rule_names(enforce)) is None:
            raise ConfigurationError("enforce must be a list of rules' names")
        self._settings, self._default, self._in_code = settings, budget, names
        self._modes: Modes | None = None
        self._tools: Declarations = {}
        self._bound: str | None = None
        self._requests: OrderedDict[tuple[str, str, Budget], list[Meter]] = OrderedDict()
        self._unguarded: set[weakref.ref[Run]] = set()
        self.quotas = Quotas()
        if settings.prices:
            _ = self.prices  # Reading the file is I/O, and may fail.

    @cached_property
    def prices(self) -> "Prices":
        from hushtrace.pricing.prices import Prices

        return Prices(self._settings)

    def begin(self, run: "Run", budget: Budget | None, parent: "Run | None") -> None:
        above = parent._guard if parent else None
        if budget is None and parent is None:
            budget = self._default
        # Before the quotas are looked at, so that an answer that arrives meanwhile finds the run.
        self._unguarded.add(weakref.ref(run, self._unguarded.discard))
        if budget or above or self.guards_all or self._covers(run):
            run._guard = Guard(self, run, self._meters(run, budget) if budget else [], above)

    def _covers(self, run: "Run") -> bool:
        return self.quotas.cover(run._key.tenant_hash) or self.enforces(run, "loop")

    def enforces(self, run: "Run", rule: str) -> bool:
        """Whether code or a promotion enforces the rule for this run, as of now."""
        if rule in self._in_code or rule in run._enforce:
            return True
        if (modes := self._modes) is None:
            return False
        return rule in modes.enforced(
            self._bound or run._key.tenant_hash, run._origin.fields.get("profile") or ""
        )

    def is_polling(self, run: "Run", tool: str) -> bool:
        """Whether the server declares that repeating this tool is no loop."""
        return declared(self._tools, self._bound or run._key.tenant_hash, tool).polling

    def _meters(self, run: "Run", budget: Budget) -> list[Meter]:
        request = run._origin.fields.get("request_id")
        if budget.per == "run" or request is None:
            return budget.meters()
        with _lock:
            meters = self._requests.setdefault(
                key := (run._key.tenant_hash, request, budget), budget.meters()
            )
            self._requests.move_to_end(key)
            if len(self._requests) > REMEMBERED_REQUESTS:
                self._requests.popitem(last=False)
        return meters

    def asking(self) -> dict[Meter, Decimal]:
        """What to give `learn` with the answer to a request that is about to be sent."""
        with _lock:
            return self.quotas.counts()

    def learn(self, answer: dict[str, Any], asked: dict[Meter, Decimal]) -> None:
        """Take the server's answer, on the polling thread. It applies to runs that have begun, too."""
        if any(quota["measure"] == "cost_usd" for quota in answer["quotas"]):
            load_price_table()
        quotas = Quotas(answer)
        with _lock:
            quotas.carry_over(self.quotas, asked)
            self.quotas = quotas
            self._bound = answer["tenant_hash"]
            self._tools = {
                (t["tenant_hash"], t["tool"]): Declaration(t["polling"], t["needs_decision"])
                for t in answer["tools"]
            }
            self._modes = Modes(answer["modes"]) if answer["modes"] else None
        for reference in list(self._unguarded) if answer["quotas"] or answer["modes"] else ():
            if (run := reference()) and self._covers(run):
                with _lock:
                    run._guard = run._guard or Guard(self, run, [], None)


class Guard:
    """The rules of one run. It holds no reference to the run, which is then freed at once."""

    def __init__(self, book: Rulebook, run: "Run", own: list[Meter], above: "Guard | None") -> None:
        self._book, self._above = book, above
        self._whose = run._key.tenant_hash, run._origin.fields.get("subject_hash")
        inherited: list[Meter] = above._budgets if above else []
        self._own = [meter for meter in own if meter not in inherited]
        self._budgets: list[Meter] = inherited + self._own
        self._stopped: RuleViolation | None = None
        self._watch: LoopWatch | None = None

    def _meters(self) -> list[Meter]:
        return self._budgets + self._book.quotas.meters(*self._whose)

    def admit(self, run: "Run", new_step: bool) -> None:
        """Count a step or call that is about to start, or raise `RuleViolation`."""
        with _lock:
            if self._stopped is None:
                self._judge(run, new_step)
            if self._stopped is None and self._watch and self._book.enforces(run, "loop"):
                self._stopped = self._watch.violation()
                if self._stopped:
                    report(run, self._stopped.firing)
            if self._stopped:
                raise copy(self._stopped)
            for meter in self._budgets:
                if new_step and meter.measure == "steps":
                    meter.add(1)

    def _judge(self, run: "Run", new_step: bool) -> None:
        for meter in self._meters():
            if (meter.mode == "observe" and meter.reported) or not meter.refuses(new_step):
                continue
            meter.reported = True
            report(run, firing := meter.firing(meter.mode))
            guard: Guard | None = self
            # The runs above that share the limit are stopped too, even if they never hear of it.
            while meter.mode == "enforce" and guard and meter in guard._meters():
                guard._stopped = guard._stopped or BudgetExceeded(firing)
                guard = guard._above

    def watch(self, call: "ToolCall", denied: bool) -> None:
        """Show an ended tool call to the loop rule, while that is enforced."""
        if not self._book.enforces(call.run, "loop"):
            self._watch = None
            return
        with _lock:
            self._watch = self._watch or LoopWatch()
            self._watch.add(call, denied, self._book.is_polling(call.run, call.name))

    def charge(self, call: "Call", is_model: bool) -> None:
        """Count what an ended call used. Never raises."""
        facts = (call._fields or {}) | (call._outcome or {})
        usage, at = facts.get("usage", {}), call._began + (call._clock or 0)
        with _lock:
            meters = self._budgets + self._book.quotas.meters(*self._whose, at)
        tokens = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
        known = (
            not is_model
            or usage.keys() >= {"input_tokens", "output_tokens"}
            or usage.get("reported_cost_usd") == 0
        )
        priced = any(meter.measure == "cost_usd" for meter in meters)
        cost = self._cost(call.name, facts, int(at * 1e6), is_model) if priced else None
        with _lock:
            for meter in meters:
                if meter.measure == "tokens":
                    meter.add(tokens, known)
                elif meter.measure == "cost_usd":
                    meter.add(cost)

    def _cost(self, name: str, facts: dict[str, Any], at: int, is_model: bool) -> Decimal | None:
        """As in the ledger: the provider's word, else the known price, else the caller's estimate."""
        usage = facts.get("usage", {})
        cost: Decimal | None = usage.get("reported_cost_usd")
        if cost is None:
            with suppress(Exception):
                cost = self._model_price(name, facts, at) if is_model else self._tool_price(name, usage, at)
        return usage.get("estimated_cost_usd") if cost is None else cost

    def _model_price(self, name: str, facts: dict[str, Any], at: int) -> Decimal | None:
        from hushtrace.pricing.rates import Tokens

        usage, model, provider = facts.get("usage", {}), facts.get("model", name), facts.get("provider", "")
        tokens, units = Tokens(*(usage.get(field, 0) for field in Tokens._fields)), usage.get("units", {})
        if not (any(tokens) or units):
            return None
        return self._book.prices.price(model, provider, at, tokens, units, usage.get("service_tier", ""))

    def _tool_price(self, name: str, usage: dict[str, Any], at: int) -> Decimal | None:
        """A tool with no price and no usage is free."""
        if name in self._book.prices.tools:
            return self._book.prices.quote_tool(name, at).amount
        return None if usage else Decimal(0)

    def finish(self, run: "Run") -> None:
        """End a stopped run as `limit`, whatever its agent made of the exception."""
        with _lock:
            if self._stopped:
                ending = {"status": "limit", "stop_reason": self._stopped.stop_reason}
                run._outcome = (run._outcome or {}) | ending
            for meter in self._own:
                # The last call went past the limit, and there was nothing left to stop.
                if not meter.reported and meter.used > meter.limit:
                    meter.reported = True
                    report(run, meter.firing("observe"))


def report(run: "Run", firing: Firing) -> None:
    """Record that a rule fired, which the pipeline turns into a finding."""
    run._innermost()._point("rule_fired", run._values.fields(run._key, firing._asdict()), vital=True)
