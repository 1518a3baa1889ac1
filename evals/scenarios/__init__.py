"""Scenario sets, and running an agent against one."""

from hushtrace.evals.scenarios.report import Rate, ScenarioReport, Trial
from hushtrace.evals.scenarios.runner import Agent, load_agent, run_scenarios
from hushtrace.evals.scenarios.sets import Case, ScenarioSet

__all__ = ["Agent", "Case", "Rate", "ScenarioReport", "ScenarioSet", "Trial", "load_agent", "run_scenarios"]
