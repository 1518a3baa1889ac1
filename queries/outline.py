"""A tree of rows, and the part of it that one page holds. Linear, and without recursion."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from hushtrace.queries.diff import Difference
from hushtrace.queries.results import Finding, Span

PAGE_ROWS = 600
BLOCK = 100
Fold = Literal["call", "loop", "block", "same"]


@dataclass(eq=False, slots=True)
class Row:
    """A span or, with `fold`, several siblings whose figures `span` sums."""

    key: str
    span: Span
    fold: Fold | None = None
    parent: "Row | None" = None
    children: list["Row"] = field(default_factory=list)
    stop: bool = False
    """Worth a reader's attention: a failure, or in a comparison a difference."""
    findings: tuple[Finding, ...] = ()
    copies: int = 1
    """How many spans recorded this call."""
    before: Span | None = None
    after: Span | None = None
    difference: Difference | None = None

    def adopt(self, children: Iterable["Row"]) -> None:
        self.children = list(children)
        for child in self.children:
            child.parent = self

    def walk(self) -> Iterator["Row"]:
        """Depth first, from itself. The caller may replace the children of the row that it was just given."""
        stack = [self]
        while stack:
            yield (row := stack.pop())
            stack.extend(reversed(row.children))

    def path(self) -> list["Row"]:
        """From the root to itself."""
        rows = [self]
        while rows[-1].parent:
            rows.append(rows[-1].parent)
        return rows[::-1]


@dataclass(slots=True)
class Line:
    row: Row
    depth: int
    open: bool
    hidden: bool
    more: Row | None
    """If its children are not on this page: the one to go to."""
    stops: list[Row]
    """Those beneath it that are not on this page."""


class Keys:
    """Names rows for addresses. A span's own id serves, unless an earlier row has it."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __call__(self, span: Span) -> str:
        key = name = span.span_id or span.run_id
        while key in self._uses:
            self._uses[name] += 1
            key = f"{name}~{self._uses[name]}"
        self._uses[key] = 1
        return key


def end(span: Span) -> datetime:
    return span.started_at + timedelta(milliseconds=span.duration_ms or 0)


def summed(spans: Sequence[Span]) -> Span | None:
    """The last of these siblings, with the time, tokens and cost of them all."""
    if not spans:
        return None
    began = min(span.started_at for span in spans)
    timed = any(span.duration_ms is not None for span in spans)
    sums = {n: sum(getattr(s, n) for s in spans) for n in ("input_tokens", "output_tokens", "cost_usd")}
    return spans[-1].model_copy(
        update=sums
        | {name: all(getattr(s, name) for s in spans) for name in ("usage_complete", "cost_complete")}
        | {
            "metered": any(span.metered for span in spans),
            "started_at": began,
            "duration_ms": (max(map(end, spans)) - began).total_seconds() * 1000 if timed else None,
        }
    )


def folded(fold: Fold, rows: list[Row]) -> Row:
    before, after = (
        summed([r.before for r in rows if r.before]),
        summed([r.after for r in rows if r.after]),
    )
    span = after or before or summed([row.span for row in rows])
    assert span
    whole = Row(f"{fold}:{rows[0].key}", span, fold, rows[0].parent, before=before, after=after)
    whole.adopt(rows)
    return whole


def in_blocks(root: Row) -> None:
    """If the tree is too long for a page, fold its long lists of siblings."""
    rows = list(root.walk())
    for row in rows if len(rows) > PAGE_ROWS else ():
        while len(below := row.children) > 2 * BLOCK:
            row.adopt(folded("block", below[at : at + BLOCK]) for at in range(0, len(below), BLOCK))


def lines(root: Row, selected: Row) -> list[Line]:
    """The way to the selected row, and as much else as fits, nearest first. Folds begin closed."""
    path = selected.path()
    loaded, opened, room = set(path), set(path[:-1]), PAGE_ROWS
    queue = [row for above in reversed(path) for row in above.children if row not in loaded]
    room -= len(queue)
    for start in queue:
        for row in _within(start, room):
            loaded.add(row)
            room -= len(row.children)
    found, stack = [], [(root, 0, False)]
    while stack:
        row, depth, hidden = stack.pop()
        if row.children and row not in loaded:
            stops = [below for below in row.walk() if below.stop and below is not row]
            found.append(Line(row, depth, False, hidden, row.children[0], stops))
            continue
        is_open = row in opened or row.fold in (None, "call") or (row is selected and row.fold == "block")
        found.append(Line(row, depth, is_open, hidden, None, []))
        stack.extend((child, depth + 1, hidden or not is_open) for child in reversed(row.children))
    return found


def _within(start: Row, room: int) -> list[Row]:
    """All the rows from here down, or none if they do not fit."""
    rows = []
    for row in start.walk():
        rows.append(row)
        if len(rows) > room + 1:
            return []
    return rows
