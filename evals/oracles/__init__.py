"""Deterministic checks over a run's events. They need only the base install."""

from hushtrace.evals.oracles.checks import Undecided
from hushtrace.evals.oracles.suite import Declared, Oracle, Oracles, Verdict
from hushtrace.evals.trace import Trace

__all__ = ["Declared", "Oracle", "Oracles", "Trace", "Undecided", "Verdict"]
