"""Answer an agent's calls from a script, and stop it for good at the first that does not fit."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from hushtrace.evals.replay.results import CannotReplay, Divergence
from hushtrace.evals.replay.script import Cue, Request, Script, require_whole
from hushtrace.evals.replay.values import raised, revived
from hushtrace.producers.calls import Call, ModelCall, ToolCall
from hushtrace.producers.capturing import StandIn
from hushtrace.producers.spans import Span
from hushtrace.schemas.fixtures import Fixture, Recording

NOT_RUN = "not run"
_CANCELLING_SECONDS = 1.0


class Stopped(BaseException):
    """Not an `Exception`, so that an agent's retry loop lets it through."""


class ScriptedPlayer:
    def __init__(self, recording: Recording, models: bool) -> None:
        self._kinds = (ToolCall, ModelCall) if models else (ToolCall,)
        self.script = Script(recording, [kind._NAME_FIELD for kind in self._kinds])
        self._verdict: Divergence | CannotReplay | None = None
        self._over = False
        self._open: dict[Span, Cue] = {}
        self._answered: set[Span] = set()
        self._lock = threading.RLock()

    def answers(self, kind: type[Span]) -> bool:
        self._go_on()
        return issubclass(kind, self._kinds)

    def begin(self, span: Span) -> None:
        with self._lock:
            self._compare_ended()
            if not self.answers(type(span)):
                return
            assert isinstance(span, Call)
            request = _request(span)
            cue = self.script.take(request, {cue.fixture.span_id for cue in self._open.values()})
            if isinstance(cue, Divergence):
                self._stop(cue)
            if not getattr(span, "_replayable", False):
                advice = "do the work through `call.perform(...)`, and open the block with `replayable=True`"
                self._stop(CannotReplay(f"The block of {request.where} would do its own work: {advice}"))
            self._open[span] = cue

    def approves(self, span: Span) -> bool:
        return self._open[span].fixture.status is not None

    def answer(self, span: Span, function: Callable[..., Any]) -> Any:
        fixture = self._answering(span)
        self._answered.add(span)
        if fixture.status in ("cancelled", "limit"):
            self._stop(
                CannotReplay(f"The recorded {fixture.kind} {fixture.name} was cut short, with no result")
            )
        value = fixture.output if fixture.response is None else fixture.response
        # With both a value and an exception, it was the block that raised, and it will again.
        if fixture.error and fixture.error.exception and value is None:
            raise raised(fixture.error)
        if fixture.error and not fixture.error.exception:
            span.fail(fixture.error.code, fixture.error.message)
        return revived(value, function)

    async def answer_async(self, span: Span, function: Callable[..., Any]) -> Any:
        fixture = self._answering(span)
        if fixture.status == "cancelled":
            # The agent's own timeout, or a rival task, ended this call before, and should again.
            await asyncio.sleep((fixture.duration_ms or 0) / 500 + _CANCELLING_SECONDS)
            self._stop(_outcome(self._open[span], "still waited for"))
        return self.answer(span, function)

    def _answering(self, span: Span) -> Fixture:
        self._go_on()
        if (cue := self._open.get(span)) is None or span._ended or span in self._answered:
            self._stop(CannotReplay("`perform` was used more than once on a call, or after its end"))
        if cue.fixture.status is None:
            self._stop(_outcome(cue, "run"))
        try:
            require_whole(cue.fixture)
        except CannotReplay as gap:
            self._stop(gap)
        return cue.fixture

    def unrecorded(self, kind: type[Span], name: str, why: str) -> None:
        if self.answers(kind):
            self._stop(CannotReplay(f"{name} {why}"))

    def finish(self) -> Divergence | None:
        """Stop whatever the agent left running. Raises `CannotReplay` if that is what stopped it."""
        with self._lock:
            self._compare_ended()
            self._over = True
        if isinstance(self._verdict, CannotReplay):
            raise self._verdict
        return self._verdict

    def _compare_ended(self) -> None:
        for span in [span for span in self._open if span._ended]:
            cue, outcome = self._open.pop(span), span._outcome or {}
            denied = outcome.get("policy") == "deny" and not getattr(span, "_ran", True)
            status = None if denied else outcome.get("status", "ok")
            if status != cue.fixture.status and not self._over:
                self._verdict, self._over = _outcome(cue, status or NOT_RUN), True

    def _go_on(self) -> None:
        if self._over:
            raise Stopped

    def _stop(self, verdict: Divergence | CannotReplay) -> NoReturn:
        with self._lock:
            if not self._over:
                self._verdict, self._over = verdict, True
        raise Stopped


def _outcome(cue: Cue, actual: str) -> Divergence:
    return Divergence("outcome", cue.position, cue.request.where, cue.fixture.status or NOT_RUN, actual)


def _request(call: Call) -> Request:
    """The call, with its arguments as a fixture would hold them: digests differ from key to key."""
    run, arguments = call.run, getattr(call, "_captured", {}).get("input")
    if isinstance(arguments, bytes):
        assert isinstance(run._producer, StandIn)
        arguments = run._producer.fixtures.clean(arguments, run._key)
    subagent = (run._fields or {}).get("name", "") if "parent_run_id" in run._origin.fields else ""
    return Request(subagent, call._NAME_FIELD, call.name, arguments)
