"""Call the user's agent on each case, and judge what it recorded."""

import asyncio
import inspect
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any
from unicodedata import normalize

from hushtrace.evals.oracles import Trace, Verdict
from hushtrace.evals.replay import CannotReplay, ReplayResult, replay
from hushtrace.evals.scenarios.report import ScenarioReport, Trial
from hushtrace.evals.scenarios.sets import Case, ScenarioSet
from hushtrace.evals.trace import TraceError
from hushtrace.producers.testing import capture
from hushtrace.schemas.fixtures import Recording, joined

Agent = Callable[[Any], Any]


class ScenarioError(ValueError):
    """The set cannot be run as asked."""


def load_agent(name: str) -> Agent:
    """The callable named `module:function`, looked for in the working directory first."""
    module, _, function = name.partition(":")
    if not (module and function):
        raise ScenarioError(f"Name the agent as module:function, not {name}")
    sys.path.insert(0, os.getcwd())
    try:
        agent = getattr(import_module(module), function)
    except Exception as error:
        raise ScenarioError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
    if not callable(agent):
        raise ScenarioError(f"{name} is not callable")
    return agent  # type: ignore[no-any-return]


def run_scenarios(
    agent: Agent | str, scenario_set: ScenarioSet, repeats: int = 3, timeout: float = 60
) -> ScenarioReport:
    """Trials run one at a time, each for at most `timeout` seconds. Nothing is sent to a server."""
    if repeats < 1 or not scenario_set.cases:
        raise ScenarioError(f"Nothing to run: {len(scenario_set.cases)} cases, {repeats} repeats")
    if isinstance(agent, str):
        with capture():
            agent = load_agent(agent)
    cases = (case for case in scenario_set.cases for _ in range(repeats))
    return ScenarioReport(scenario_set, [_trial(agent, scenario_set, case, timeout) for case in cases])


def _trial(agent: Agent, scenario_set: ScenarioSet, case: Case, timeout: float) -> Trial:
    with capture() as captured:
        call = _start(
            partial(_replayed, agent, case) if case.fixtures else partial(agent, deepcopy(case.input)),
            timeout,
        )
        finished = bool(wait([call], timeout).done) and not call.cancelled()
        events = captured.events()
    verdicts, trace, output = [], None, None
    if not finished:
        verdicts.append(Verdict("agent", False, f"no answer within {timeout:g} s"))
    elif isinstance(error := call.exception(), CannotReplay):
        return Trial(case, [Verdict("replay", None, str(error))], None, None, captured)
    elif error:
        verdicts.append(Verdict("agent", False, f"raised {type(error).__name__}"))
    else:
        output = call.result()
        if case.fixtures:
            result, verdicts = output
            output, events, captured = result.output, result.trace.events, result.captured
        verdicts += _output_verdicts(case, output)
    try:
        trace = Trace.of(events)
        verdicts += scenario_set.oracles_for(case).check(trace)
    except TraceError as fault:
        verdicts.append(Verdict("recorded", False, str(fault)))
    return Trial(case, verdicts, trace, output, captured)


def _replayed(agent: Agent, case: Case) -> tuple[ReplayResult, list[Verdict]]:
    """The agent may do less than was recorded, or end otherwise: that is for the oracles to judge."""
    recording = Recording(
        run_id=case.source_run_id or "", fixtures=joined(deepcopy(case.fixtures)), missing=0
    )
    result, verdicts = replay(agent, recording), []
    if result.diverged and result.diverged.kind in ("another_call", "other_arguments", "extra_call"):
        verdicts.append(Verdict("replay", False, result.diverged.summary))
    elif result.output is None and result.trace.status == "error":
        verdicts.append(Verdict("agent", False, "ended in an error, with no output"))
    return result, verdicts


def _start(function: Callable[[], Any], timeout: float) -> Future[Any]:
    """In a daemon thread, since nothing can stop a function that hangs."""
    call: Future[Any] = Future()

    async def bounded(answer: Awaitable[Any]) -> Any:
        asyncio.get_running_loop().call_later(timeout, give_up, task := asyncio.ensure_future(answer))
        return await task

    def give_up(task: asyncio.Future[Any]) -> None:
        call.cancel()
        task.cancel()

    def work() -> None:
        try:
            answer = function()
            answer = asyncio.run(bounded(answer)) if inspect.isawaitable(answer) else answer
            call.set_result(list(answer) if inspect.isgenerator(answer) else answer)
        except BaseException as error:
            if not call.cancelled():
                call.set_exception(error)

    threading.Thread(target=work, name="hushtrace trial", daemon=True).start()
    return call


def _output_verdicts(case: Case, output: Any) -> Iterator[Verdict]:
    text = (
        output
        if isinstance(output, str)
        else json.dumps(output, ensure_ascii=False, default=str, skipkeys=True)
    )
    for key, wanted, fault in ("output_has", True, "lacks"), ("output_lacks", False, "has"):
        for number, part in enumerate(getattr(case, key), 1):
            passed = (_folded(part) in _folded(text)) == wanted
            yield Verdict(f"{key}[{number}]", passed, "" if passed else f"the output {fault} this text")


def _folded(text: str) -> str:
    return normalize("NFKC", text).casefold()
