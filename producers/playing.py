"""What the SDK asks of a replay, which answers calls from a recording."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from hushtrace.producers.spans import Span


class Player(Protocol):
    """Each method may raise, to stop the agent."""

    def answers(self, kind: type["Span"]) -> bool:
        """Whether the work of such spans is skipped."""

    def begin(self, span: "Span") -> None:
        """A step or call is about to start."""

    def approves(self, span: "Span") -> bool:
        """What the call's approver said."""

    def answer(self, span: "Span", function: Callable[..., Any]) -> Any:
        """What the function gave."""

    async def answer_async(self, span: "Span", function: Callable[..., Any]) -> Any: ...

    def unrecorded(self, kind: type["Span"], name: str, why: str) -> None:
        """Work is about to be done that no recording can hold."""
