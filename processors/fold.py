"""Hand a batch's events to their runs. Arrow reduces the columns first, so Python sees few rows."""

from collections.abc import Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from hushtrace.pricing.prices import Prices
from hushtrace.processors.bills import BILL_COLUMNS, bills
from hushtrace.processors.calls import Attempt
from hushtrace.processors.firings import failed_checks, firings
from hushtrace.processors.runs import Run, RunKey
from hushtrace.processors.traits import merged, traits
from hushtrace.rules.loops import action
from hushtrace.rules.policy import UNDECLARED, Declarations, Fact, declared
from hushtrace.schemas.events import RUN_FIELDS
from hushtrace.sinks.columns import EVENT_TYPES, column, rows, subset

_BOUNDARIES = pa.array(["run_started", "run_finished"])
_TOOL_EVENTS = pa.array(["tool_call_requested", "policy_decision", "tool_call_completed"])
_MODEL_EVENTS = pa.array(["model_call_started", "model_call_completed"])
_STATES = {"ok": "completed", "error": "failed", "limit": "failed", "cancelled": "cancelled"}
_CHARGED = ("input_tokens", "output_tokens", "units", "reported_cost_usd", "estimated_cost_usd")
_OF_CALLS = (
    "owner", "span_id", "parent_span_id", "call_id", "event_id", "incidental",
    "is_tool", "status", "policy", "start", "attempt", "tool",
)  # fmt: skip
_OF_TOOLS = (
    "owner", "call_id", "span_id", "event_id", "step", "start", "end", "state_version", "ordinal", "turn",
    "ran", "tool", "argument_digest", "result_digest", "status", "policy", "polling",
)  # fmt: skip


def run_keys(events: pa.Table) -> list[RunKey]:
    if not events:
        return []
    distinct = events.group_by(["tenant_hash", "run_id"], use_threads=False).aggregate([])
    return list(rows(distinct, "tenant_hash", "run_id"))


def fold(events: pa.Table, runs: Mapping[RunKey, Run], prices: Prices, tools: Declarations) -> pa.Table:
    """Add each event to its run, if that is one of `runs`. Returns the events that were new to it."""
    owners = list(runs.values())
    keys = pa.array([f"{tenant} {run_id}" for tenant, run_id in runs], pa.string())
    owner = pc.index_in(pc.binary_join_element_wise(events["tenant_hash"], events["run_id"], " "), keys)
    seen = [run.events for run in owners]
    new = [
        index is not None and id not in (known := seen[index]) and not known.add(id)
        for index, id in zip(owner.to_pylist(), events["event_id"].to_pylist(), strict=True)
    ]
    if not all(new):
        events, owner = events.filter(new), owner.filter(new)
    if events:
        # With a run's rows together, its state stays in the processor's cache.
        table = _prepared(events).append_column("owner", owner).sort_by("owner")
        _fold_spans(table, owners)
        _fold_boundaries(table.filter(pc.is_in(table["event"], _BOUNDARIES)), owners)
        _fold_links(table, owners)
        _fold_calls(_calls(table), owners, prices)
        _fold_tools(table, owners, tools)
        for index, found in traits(table):
            owners[index].traits = merged(owners[index].traits, found)
        for index, fired in chain(firings(table), failed_checks(table)):
            owners[index].findings.fired.append(fired)
    return events


def _prepared(events: pa.Table) -> pa.Table:
    """Add `start`, `end` and `received`, in Unix microseconds, and make `incidental` a plain flag."""
    incidental = column(events, "incidental").fill_null(False)
    events = events.drop_columns({"incidental"}.intersection(events.column_names))
    events = events.append_column("incidental", incidental)
    end = events["time"].cast(pa.int64())
    duration = pc.round(pc.multiply(column(events, "duration_ms").fill_null(0), 1000)).cast(pa.int64())
    table = events.append_column("end", end).append_column("start", pc.subtract(end, duration))
    return table.append_column("received", events["received_at"].cast(pa.int64()))


def _fold_spans(table: pa.Table, runs: list[Run]) -> None:
    kind, step = table["event"], column(table, "step")
    unnumbered = pc.and_(pc.equal(kind, "step_finished"), pc.and_not(pc.is_null(step), table["incidental"]))
    reductions = {
        "started": (table["start"], "min"),
        "last": (table["end"], "max"),
        "received": (table["received"], "max"),
        "first_loss": (pc.if_else(pc.equal(kind, "events_dropped"), table["end"], None), "min"),
        "incidental": (table["incidental"], "all"),
        "steps": (step, "distinct"),
        "unnumbered": (unnumbered, "sum"),
        "spans": (column(table, "span_id"), "distinct"),
        # A run's own parent lies outside it.
        "parents": (pc.if_else(pc.is_in(kind, _BOUNDARIES), "", column(table, "parent_span_id")), "distinct"),
        **{
            name: (column(table, name), "sum")
            for name in ("dropped_events", "dropped_usage", "dropped_fields")
        },
        **{name: (column(table, name), "max") for name in RUN_FIELDS},
    }
    # Reducing a column that no event has would cost as much as any other.
    absent = set(EVENT_TYPES).intersection(reductions).difference(table.column_names)
    names = list(reductions)
    reductions = {name: reduction for name, reduction in reductions.items() if name not in absent}
    given = pa.table({"owner": table["owner"]} | {name: values for name, (values, _) in reductions.items()})
    reduced = given.group_by("owner", use_threads=False).aggregate(
        [(n, how) for n, (_, how) in reductions.items()]
    )
    for row in rows(reduced.rename_columns(["owner", *reductions]), "owner", *names):
        run = runs[row[0]]
        run.add_times(*row[1:5])
        run.incidental &= row[5]
        run.add_spans(*row[6:10])
        run.add_losses(*row[10:13])
        run.learn(("", *row[13:]), first_hand=False)


def _fold_boundaries(table: pa.Table, runs: list[Run]) -> None:
    endings = rows(table, "end", "event_id", "status", "error_code", "stop_reason")
    for (owner,), facts, ending in zip(
        rows(table, "owner"), rows(table, "name", *RUN_FIELDS), endings, strict=True
    ):
        runs[owner].learn(facts, first_hand=True)
        if ending[2]:
            runs[owner].ending = max(runs[owner].ending, ending)


def _calls(table: pa.Table) -> pa.Table:
    """The events of calls, without those that an ending in the same batch makes needless."""
    is_tool, span = pc.is_in(table["event"], _TOOL_EVENTS), column(table, "span_id")
    is_call = pc.or_(is_tool, pc.is_in(table["event"], _MODEL_EVENTS))
    ended = pc.and_(is_call, pc.not_equal(column(table, "status"), ""))
    place = pc.binary_join_element_wise(table["owner"].cast(pa.string()), span, " ")
    alone = pc.and_not(pc.not_equal(span, ""), pc.is_in(place, place.filter(ended).combine_chunks()))
    needed = dict.fromkeys((*_OF_CALLS, *BILL_COLUMNS, "priced_tool"))
    return subset(table.append_column("is_tool", is_tool), pc.or_(ended, pc.and_(is_call, alone)), *needed)


def _fold_calls(calls: pa.Table, runs: list[Run], prices: Prices) -> None:
    """Every attempt at a model call has a bill; a tool call has one only if it has usage or a price."""
    billed = pc.invert(calls["is_tool"])
    for name in set(_CHARGED).intersection(calls.column_names):
        billed = pc.or_(billed, _reported(calls[name]))
    if "priced_tool" in calls.column_names:
        billed = pc.or_(billed, pc.and_(calls["priced_tool"], pc.not_equal(column(calls, "policy"), "deny")))
    charges = bills(subset(calls, billed, *BILL_COLUMNS), prices)
    for row in rows(calls.append_column("billed", billed), *_OF_CALLS, "billed"):
        owner, span, parent, call_id, id, incidental, is_tool, status, policy, start, number, tool, billed = (
            row
        )
        state = _STATES[status] if status else "denied" if policy == "deny" else "uncertain"
        run, span, bill = runs[owner], span or id, next(charges) if billed else None
        attempt = Attempt(
            span, call_id or span, id, is_tool, state, start, number or 0, bill, incidental, tool
        )
        run.calls.add(attempt)
        if status and not is_tool:
            run.wrappers.add(attempt, parent)


def _fold_links(table: pa.Table, runs: list[Run]) -> None:
    links = table.filter(pc.and_(table["incidental"], pc.equal(table["event"], "step_finished")))
    for owner, span, parent in rows(links, "owner", "span_id", "parent_span_id"):
        runs[owner].wrappers.link(span, parent)


def _fold_tools(table: pa.Table, runs: list[Run], tools: Declarations) -> None:
    """Completions are actions for the loop rule; they and decisions are facts for the policy rules."""
    table = table.append_column("ran", pc.equal(table["event"], "tool_call_completed"))
    table = subset(table, pc.or_(table["ran"], pc.not_equal(column(table, "policy"), "")), *_OF_TOOLS)
    for (
        owner, call, span, id, step, start, end, state, ordinal, turn,
        ran, tool, arguments, result, status, policy, polling,
    ) in rows(table, *_OF_TOOLS):  # fmt: skip
        run = runs[owner]
        if policy == "deny":
            run.calls.denied.add(span or id)
        polls, needs_decision = declared(tools, run.key[0], tool) if tools else UNDECLARED
        if ran:
            failed, polling = status != "ok", polling or polls
            run.findings.actions.append(
                action(
                    step,
                    end,
                    id,
                    tool,
                    arguments,
                    result,
                    failed,
                    False,
                    polling,
                    state,
                    start,
                    ordinal,
                    turn,
                )
            )
        # A named tuple's own constructor is a Python function, at three times the cost.
        fact = (end, ran, policy, id, span or call or id, step, tool, arguments, state, ordinal, turn)
        run.findings.policy.add(
            call or span or (step, tool, arguments), tuple.__new__(Fact, fact), needs_decision
        )


def _reported(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A stored event has an empty map where a new one has none."""
    if pa.types.is_map(values.type):
        return pa.array(map(bool, values.to_pylist()), pa.bool_())
    return pc.is_valid(values)
