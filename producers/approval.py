"""Tool calls that run only if the user's callback says so."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from hushtrace.producers.calls import ToolCall
from hushtrace.producers.spans import ABSENT
from hushtrace.producers.violations import ApprovalDenied

if TYPE_CHECKING:
    from hushtrace.producers.runs import Run


@dataclass(frozen=True)
class ApprovalRequest:
    tool: str
    arguments: Any = field(repr=False)
    """As given, in the clear. They go to the callback and nowhere else."""
    run_id: str


Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]
"""Only `True` approves."""


class GatedToolCall(ToolCall):
    __slots__ = ("_approve", "_arguments")

    def __init__(self, run: "Run", name: str, arguments: Any, approve: Approver) -> None:
        super().__init__(run, name, arguments)
        self._approve, self._arguments = approve, arguments

    def _called_with(self, arguments: dict[str, Any]) -> None:
        super()._called_with(arguments)
        self._arguments = arguments

    def __enter__(self) -> Self:
        with self._asking() as request:
            answer = self._ask(request)
            self._decide(_wait_for(answer) if inspect.isawaitable(answer) else answer)
        return self

    async def __aenter__(self) -> Self:
        with self._asking() as request:
            answer = self._ask(request)
            self._decide(await answer if inspect.isawaitable(answer) else answer)
        return self

    def _ask(self, request: ApprovalRequest) -> bool | Awaitable[bool]:
        player = self.run._player
        return self._approve(request) if player is None else player.approves(self)

    def _decide(self, answer: object) -> None:
        if answer is not True:
            raise ApprovalDenied(f"{self.name} was not approved")
        self.policy("allow", rule="approval", reason="approved")

    @contextmanager
    def _asking(self) -> Iterator[ApprovalRequest]:
        """Start the call. If the body raises, end it as denied."""
        ToolCall.__enter__(self)
        # The span waits in the buffer, where no argument may.
        arguments, self._arguments = self._arguments, ABSENT
        try:
            yield ApprovalRequest(self.name, None if arguments is ABSENT else arguments, self.run.run_id)
        except BaseException as error:
            refused = isinstance(error, ApprovalDenied)
            self.policy("deny", rule="approval", reason="refused" if refused else "approver_failed")
            self.__exit__(None, None, None)
            if refused or not isinstance(error, Exception):
                raise
            raise ApprovalDenied(f"the approver of {self.name} raised {type(error).__name__}") from error


def _wait_for(answer: Awaitable[bool]) -> bool:
    import asyncio

    async def awaited() -> bool:
        return await answer

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError("Inside an event loop, an async approver needs `async with` or an async tool")
    return asyncio.run(awaited())
