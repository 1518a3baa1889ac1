"""Call the agent under a player, and compare how its run ends."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from hushtrace.evals.replay.player import ScriptedPlayer
from hushtrace.evals.replay.results import CannotReplay, Divergence
from hushtrace.evals.replay.script import Script
from hushtrace.evals.replay.values import revived, same
from hushtrace.evals.trace import Trace
from hushtrace.producers.capturing import Captured, capture
from hushtrace.schemas.fixtures import Fixture, Recording

Agent = Callable[..., Any]


@dataclass(frozen=True)
class ReplayResult:
    diverged: Divergence | None
    trace: Trace
    output: Any
    """What the agent returned, or None if it raised or was stopped."""
    calls: int
    """How many calls the recording expects."""
    captured: Captured


def replay(agent: Agent, recording: Recording, models: bool = False) -> ReplayResult:
    """Tools are answered from the recording, and with `models` so are models. Nothing is sent to a server.

    Raises `CannotReplay` where there is no evidence either way, which is never a pass.
    """
    player = ScriptedPlayer(recording, models)
    output, error = None, None
    with capture(player) as captured:
        try:
            # A context of its own, or the agent's run could become a sub-agent of the caller's.
            output = Context().run(_complete, _bound(agent, player.script.run))
        except KeyboardInterrupt:
            raise
        except BaseException as caught:
            error = caught
        finally:
            diverged = player.finish()
    replayed = captured.recording()
    if (run := next((fixture for fixture in replayed.fixtures if fixture.kind == "run"), None)) is None:
        cause = f": it raised {type(error).__name__}" if error else ""
        raise CannotReplay(f"The agent began no run{cause}") from error
    trace = Trace.of(_family(captured.events(), replayed.run_id))
    return ReplayResult(
        diverged or _ending(player.script, run), trace, output, player.script.length, captured
    )


def _bound(agent: Agent, run: Fixture) -> Callable[[], Any]:
    """The agent with the run's input: by name if that was a decorated function's, else as one value."""
    signature, given = inspect.signature(agent), run.input
    if run.keywords:
        with suppress(TypeError):
            signature.bind(**given)
            return partial(agent, **{name: revived(value, agent, name) for name, value in given.items()})
        if len(given) == 1:
            [given] = given.values()
    first = next(iter(signature.parameters), None)
    return agent if first is None else partial(agent, revived(given, agent, first))


def _complete(call: Callable[[], Any]) -> Any:
    answer = call()
    if inspect.isasyncgen(answer):
        answer = _listed(answer)
    if not inspect.isawaitable(answer):
        return list(answer) if inspect.isgenerator(answer) else answer
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, _awaited(answer)).result()
    return asyncio.run(_awaited(answer))


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


async def _listed(items: Any) -> list[Any]:
    return [item async for item in items]


def _family(events: list[dict[str, Any]], run_id: str) -> list[dict[str, Any]]:
    runs = {run_id}
    for event in events:
        if event.get("parent_run_id") in runs:
            runs.add(event["run_id"])
    return [event for event in events if event["run_id"] in runs]


def _ending(script: Script, run: Fixture) -> Divergence | None:
    recorded, unmade = script.run, script.unmade()
    differs = partial(Divergence, position=script.length + 1, where=f"run {recorded.name}")
    # An agent that crashed also misses its remaining calls, and the crash is what to report.
    if unmade and (run.status != "error" or _end(run) == _end(recorded)):
        return unmade
    if _end(run) != _end(recorded):
        position = unmade.position if unmade else script.length + 1
        return differs("outcome", position=position, expected=_end(recorded), actual=_end(run))
    if "output" in run.omitted or not same(recorded.output, run.output):
        return differs("output", expected=recorded.output, actual=run.output)
    return None


def _end(run: Fixture) -> str:
    return f"{run.status} ({run.error.code})" if run.error else run.status or "running"
