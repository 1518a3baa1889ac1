"""A step: a unit of a run's work, which numbers the calls inside it."""

from typing import TYPE_CHECKING, Any

from hushtrace.producers.spans import References, Span

if TYPE_CHECKING:
    from hushtrace.producers.runs import Run


class Step(Span):
    __slots__ = ("_last_ordinal", "_name", "_type")
    _KINDS = ("step_started", "step_finished")
    _IS_STEP = True

    def __init__(self, run: "Run", step_type: str, name: str | None) -> None:
        Span.__init__(self, run)
        self._type = run._values.clean("step_type", step_type, run._key)
        self._name = None if name is None else run._values.clean("name", name, run._key)
        self._last_ordinal = 0

    def record(
        self,
        *,
        label: str | None = None,
        result_count: int | None = None,
        resources: References | None = None,
        claims: References | None = None,
    ) -> None:
        """Say what the step chose, how much it found, and what it relied on."""
        self._note(label=label, result_count=result_count, resources=resources, claims=claims)

    def _place(self, scope: "Step | None") -> None:
        run, self._scope = self.run, self
        if self._fields and "step" in self._fields:
            self.step_number = self._fields["step"]
            run._last_step = max(run._last_step, self._fields["step"])
        else:
            self.step_number = run._last_step = run._last_step + 1

    def _end(self) -> None:
        self._scope = None  # A span that refers to itself waits for the cycle collector.
        Span._end(self)

    def _identify(self) -> dict[str, Any]:
        event = Span._identify(self)
        event["step_type"] = self._type
        if self._name:
            event["name"] = self._name
        return event
