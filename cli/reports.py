"""The server's answers about runs, laid out for people."""

from collections.abc import Iterator, Sequence

from hushtrace.cli.output import Row, clock, money, pairs, say, table, tokens
from hushtrace.schemas.display import duration

_MAX_INDENT = 24
_SPENT = ("Tokens in", "Tokens out", "Cost")


def _spent(totals: Row) -> list[str]:
    return [tokens(totals, "input_tokens"), tokens(totals, "output_tokens"), money(totals)]


def runs(rows: Sequence[Row]) -> None:
    if not rows:
        say("No runs match.")
        return
    numbers = ("Time", "Model calls", "Tool calls", "Cost")
    table(
        ("Run", "Started (UTC)", "Tenant", "Name", "Status", *numbers, "Notes"),
        (
            (
                *(run["run_id"], clock(run["started_at"]), run["tenant"], run["name"] or run["profile"]),
                *(run["status"], duration(run["duration_ms"]), run["model_calls"], run["tool_calls"]),
                *(money(run), ", ".join(_notes(run))),
            )
            for run in rows
        ),
        right=numbers,
    )


def _notes(run: Row) -> list[str]:
    notes = {
        "loop": run["loop"],
        "sub-agent": run["parent_run_id"],
        f"{run['failed_tool_calls']} tool call(s) failed": run["failed_tool_calls"],
        f"{run['calls_without_usage']} without usage": run["calls_without_usage"],
        f"{run['unpriced_calls']} unpriced": run["unpriced_calls"],
        "events missing": not run["events_complete"],
    }
    return [note for note, applies in notes.items() if applies]


def run(detail: Row) -> None:
    say(f"Run {detail['run_id']}", bold=True)
    facts = [f"{name} {detail[name]}" for name in ("tenant", "release", "parent_run_id") if detail[name]]
    say(", ".join([f"Started {clock(detail['started_at'])} UTC", *facts, *_notes(detail)]))
    say()
    spans = detail["spans"]
    table(
        ("Span", "State", "Time", *_SPENT, "Notes"),
        (
            (
                branch + _title(span),
                span["state"],
                duration(span["duration_ms"]),
                *(_spent(span) if span["metered"] else ("", "", "")),
                ", ".join(_span_notes(span)),
            )
            for span, branch in zip(spans, _branches([span["depth"] for span in spans]), strict=True)
        ),
        right=("Time", *_SPENT),
    )
    if detail["findings"]:
        say()
        findings(detail["findings"])


def _title(span: Row) -> str:
    if span["kind"] == "gap":
        return f"(span {span['span_id']} never arrived)"
    kind = "sub-agent" if span["kind"] == "run" and span["depth"] else span["step_type"] or span["kind"]
    return f"{kind} {span['name']}".rstrip()


def _span_notes(span: Row) -> Iterator[str]:
    if span["kind"] == "run" and span["depth"]:
        yield span["run_id"]
    if (span["attempt"] or 1) > 1:
        yield f"attempt {span['attempt']}"
    if span["duplicate"]:
        yield "response recorded twice, charged once"
    yield from filter(None, (span["label"], span["error_code"]))


def _branches(depths: Sequence[int]) -> list[str]:
    """The lines to the left of each node of a depth-first list."""
    branches: list[str] = []
    continues: list[bool] = []
    # Read from the bottom, a level goes on below exactly when a sibling has already been passed.
    for depth in reversed(depths):
        del continues[depth:]
        continues += [False] * (depth - len(continues))
        stem = "".join("│  " if more else "   " for more in continues[: min(depth - 1, _MAX_INDENT)])
        deep = f"(level {depth}) " if depth > _MAX_INDENT else ""
        branches.append(stem + ("├─ " if continues[-1] else "└─ ") + deep if depth else "")
        if depth:
            continues[-1] = True
    return branches[::-1]


def costs(rows: Sequence[Row], by: Sequence[str]) -> None:
    if not rows:
        say("No calls match.")
        return
    counts = {
        "Model calls": "model_calls",
        "Retries": "retries",
        "No usage": "calls_without_usage",
        "Unpriced": "unpriced_calls",
    }
    table(
        (*(name.capitalize() for name in by), *counts, "Cached", *_SPENT),
        (
            (
                *(row[name] or "(none)" for name in by),
                *(f"{row[field]:,}" for field in counts.values()),
                tokens(row, "cache_read_tokens"),
                *_spent(row),
            )
            for row in rows
        ),
        right=(*counts, "Cached", *_SPENT),
    )
    say()
    billed = any(row["billed_complete"] is not None for row in rows)
    analysis = [_analysis(row, billed) for row in rows]
    table(
        (*(name.capitalize() for name in by), *analysis[0]),
        (
            (*(row[name] or "(none)" for name in by), *cells.values())
            for row, cells in zip(rows, analysis, strict=True)
        ),
        right=analysis[0],
    )
    figures = [cell for row in rows for cell in (tokens(row, "cache_read_tokens"), *_spent(row))]
    figures += [cell for cells in analysis for cell in cells.values()]
    if any(cell.startswith("≥") for cell in figures):
        say("≥ marks a lower bound: some usage or prices are unknown.", dim=True)


def _analysis(row: Row, billed: bool) -> dict[str, str]:
    def amount(field: str, complete: str = "cost_complete") -> str:
        return _amount(row[field], row[complete] or row[field] == "0")

    return {
        "Runs": f"{row['runs']:,}",
        "Successful": f"{row['successful_runs']:,}",
        "Calls/run": "-" if row["calls_per_run"] is None else f"{row['calls_per_run']:.1f}",
        "Cache hits": "-" if row["cache_hit_rate"] is None else f"{row['cache_hit_rate']:.0%}",
        "Per success": amount("cost_per_successful_run_usd") if row["successful_runs"] else "-",
        "On tools": amount("tool_usd"),
        "On retries": amount("retry_usd"),
        "In loops": amount("loop_usd"),
    } | ({"Billed": amount("billed_usd", "billed_complete")} if billed else {})


def _amount(amount: str | None, complete: bool = True) -> str:
    return "unknown" if amount is None else money({"cost_usd": amount, "cost_complete": complete})


def findings(rows: Sequence[Row]) -> None:
    if not rows:
        say("No findings match.")
        return
    table(
        ("Id", "Rule", "Run", "Time (UTC)", "Tenant", "Mode", "Review", "Wasted", "Evidence"),
        (
            (
                *(f["id"], f["rule"], f["run_id"], clock(f["time"]), f["tenant"]),
                *(f["mode"], f["review"] or ""),
                *(_amount(f["wasted_usd"]) if f["rule"] == "loop" else "", pairs(f["evidence"])),
            )
            for f in rows
        ),
    )
