"""A run as a person reads it: each call once, attempts together, loops folded, and where it went wrong."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from hushtrace.queries.outline import Keys, Row, end, folded, in_blocks
from hushtrace.queries.results import Finding, RunDetail

FAILED = ("failed", "error", "limit")
TROUBLED = (*FAILED, "denied", "uncertain", "abandoned")
Responses = Mapping[tuple[str, str], str]
"""The response id of a run's span."""
LoopEnds = Mapping[tuple[str, datetime], datetime]
"""When a run's loop ended, by the time of its finding."""


class Story:
    def __init__(self, run: RunDetail, responses: Responses, loop_ends: LoopEnds) -> None:
        self._run, keys = run, Keys()
        rows: list[Row] = []
        above: list[Row] = []
        for span in run.spans:
            del above[span.depth :]
            rows.append(row := Row(keys(span), span, parent=above[-1] if above else None))
            if row.parent:
                row.parent.children.append(row)
            above.append(row)
        self.root = rows[0]
        merged = _merge_copies(rows, responses)
        rows = [row for row in rows if row not in merged]
        for row in rows:
            if len(row.children) > 1:
                _group_attempts(row)
        self.places = self._place(rows, loop_ends) if run.findings else {}
        """The row that each finding is about, by the finding's id."""
        self.failure = self._failure(_mark_stops(self.root))
        """The row that best says what went wrong, if anything did."""
        in_blocks(self.root)
        self.rows = {row.key: row for row in self.root.walk()} | {r.key: t for r, t in merged.items()}

    def _place(self, rows: list[Row], loop_ends: LoopEnds) -> dict[str, Row]:
        runs = {row.span.run_id: row for row in rows if row.span.kind == "run"}
        steps = {(row.span.run_id, row.span.step): row for row in reversed(rows) if row.span.step}
        tools: dict[str, list[Row]] = defaultdict(list)
        for row in sorted((row for row in rows if row.span.kind == "tool"), key=_began):
            tools[row.span.run_id].append(row)
        places = {}
        for finding in self._run.findings:
            calls, evidence = tools[finding.run_id], finding.evidence
            if finding.rule == "loop" and (until := loop_ends.get((finding.run_id, finding.time))):
                place = _fold_loop(calls, finding, until)
            elif "tool" in evidence:
                at = _call_at(calls, finding.time, evidence["tool"], evidence.get("step"))
                place = None if at is None else calls[at]
            else:
                place = steps.get((finding.run_id, evidence.get("step", 0)))
            places[finding.id] = place = place or runs.get(finding.run_id, self.root)
            place.findings += (finding,)
        return places

    def _failure(self, stops: list[Row]) -> Row | None:
        """What ended a failed run; else a loop or finding; else the last failure that no retry mended."""
        loops = [row for row in stops if row.fold == "loop"]
        cause = self.root
        while cause.fold != "loop" and cause.span.state in TROUBLED:
            below = [row for row in cause.children if row.fold == "loop" or row.span.state in TROUBLED]
            if not below:
                break
            cause = next((row for row in reversed(below) if row.span.state in FAILED), below[-1])
        unmended = [row for row in stops if row.span.state in TROUBLED and not _mended(row)]
        flagged = [row for row in stops if row.findings]
        enforced = [row for row in flagged if any(found.mode == "enforce" for found in row.findings)]
        looped_later = loops and (self._run.status == "limit" or end(loops[-1].span) >= end(cause.span))
        causes = [] if cause is self.root or looped_later else [cause]
        return next(iter(enforced + causes + loops + flagged + unmended[::-1]), None)


def _began(row: Row) -> datetime:
    return row.span.started_at


def _mended(row: Row) -> bool:
    return bool(row.parent and row.parent.fold == "call" and row.parent.span.state == "completed")


def _merge_copies(rows: list[Row], responses: Responses) -> dict[Row, Row]:
    """Take out each further record of a call, and give the row that stands for it.

    One whose twin is in another tree stays, or the call would not be shown at all.
    """

    def response(row: Row) -> str | None:
        return responses.get((row.span.run_id, row.span.span_id))

    models = [row for row in rows if row.span.kind == "model"]
    charged = {response(row): row for row in models if response(row) and not row.span.duplicate}
    merged: dict[Row, Row] = {}
    for row in reversed(models):
        if row.span.duplicate:
            inner = (merged.get(child, child) for child in row.children if child.span.kind == "model")
            if twin := charged.get(response(row)) or next(inner, None):
                merged[row] = twin
                twin.copies += 1
    for row in reversed(rows) if merged else ():
        row.adopt(kept for child in row.children for kept in (child.children if child in merged else [child]))
    return merged


def _group_attempts(parent: Row) -> None:
    """As in the store, a first attempt that follows a success begins another call."""
    groups: list[list[Row]] = []
    latest: dict[tuple[str, str], list[Row]] = {}
    for row in parent.children:
        span = row.span
        group = latest.get((span.kind, span.call_id)) if span.kind in ("model", "tool") else None
        if group and span.call_id and ((span.attempt or 1) > 1 or group[-1].span.state != "completed"):
            group.append(row)
        else:
            groups.append([row])
            latest[span.kind, span.call_id] = groups[-1]
    if len(groups) < len(parent.children):
        parent.adopt(folded("call", group) if len(group) > 1 else group[0] for group in groups)


def _call_at(calls: list[Row], time: datetime, tool: str, step: int | None) -> int | None:
    """The position of the call that ended at this time."""
    for at in reversed(range(bisect_right(calls, time, key=_began))):
        if calls[at].span.name == tool and (not calls[at].span.step or step in (None, calls[at].span.step)):
            return at
    return None


def _fold_loop(calls: list[Row], finding: Finding, until: datetime) -> Row | None:
    """Fold the fewest siblings that hold all of the loop's calls."""
    evidence = finding.evidence
    at = _call_at(calls, finding.time, evidence["tools"][0], evidence["first_step"])
    if at is None:
        return None
    # Calls that have no time of their own share the time of their receipt.
    timely = calls[bisect_left(calls, _began(calls[at]), key=_began) : bisect_right(calls, until, key=_began)]
    members = [
        row
        for row in timely
        if not row.span.step or evidence["first_step"] <= row.span.step <= evidence["last_step"]
    ]
    paths = [row.path() for row in members if row is calls[at] or end(row.span) >= end(calls[at].span)]
    if not paths:
        return None
    shared = next((n for n, level in enumerate(zip(*paths, strict=False)) if len(set(level)) > 1), None)
    depth = min(map(len, paths)) - 1 if shared is None else shared
    depth -= paths[0][depth - 1].fold == "call"
    parent, held = paths[0][depth - 1], {path[depth] for path in paths}
    first, *rest = (n for n, row in enumerate(parent.children) if row in held)
    last = max(rest, default=first) + 1
    loop = folded("loop", parent.children[first:last])
    loop.span = loop.span.model_copy(update={"state": "loop", "error_code": ""})
    parent.children[first:last] = [loop]
    return loop


def _mark_stops(root: Row) -> list[Row]:
    """Loops, rows with findings, and failures that no child explains. A loop speaks for all within it."""
    stops, stack = [], [root]
    while stack:
        row = stack.pop()
        explained = any(child.fold == "loop" or child.span.state in TROUBLED for child in row.children)
        row.stop = bool(row.findings) or (row.span.state in TROUBLED and not explained)
        if row.stop:
            stops.append(row)
        if row.fold != "loop":
            stack.extend(reversed(row.children))
    return stops
