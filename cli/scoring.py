"""Scores and scenario reports, for people."""

from collections.abc import Sequence

from hushtrace.cli.output import Row, clock, say, table

_SOURCES = {"oracle": "Oracle scores", "human": "Human scores", "judge": "Judge scores"}


def scores(rows: Sequence[Row]) -> None:
    """A table for each source, since they are never merged."""
    for source, title in _SOURCES.items():
        if own := [row for row in rows if row["source"] == source]:
            say()
            say(title, bold=True)
            table(
                ("Time (UTC)", "Run", "Name", "Score", "Scorer", "Reason"),
                ((clock(r["time"]), r["run_id"], r["name"], _score(r), _scorer(r), r["reason"]) for r in own),
            )


def _scorer(row: Row) -> str:
    return f"{row['scorer']} ({row['standing']})" if row.get("standing") else str(row["scorer"])


def _score(row: Row) -> str:
    missing = "undecided" if row["source"] == "oracle" else "missing"
    return str(row["label"] or (missing if row["value"] is None else f"{row['value']:g}"))


def scenarios(report: Row) -> None:
    heads = ("Passes", "Rate", "95% interval")
    table(("Case", *heads), ((id, *_rate(case)) for id, case in report["cases"].items()), heads)
    say()
    slices = [*report["slices"].items(), ("(all)", report["overall"])]
    table(
        ("Slice", "Cases", *heads), ((name, r["cases"], *_rate(r)) for name, r in slices), ("Cases", *heads)
    )
    if reasons := [f"{id}: {reason}" for id, case in report["cases"].items() for reason in case["reasons"]]:
        say()
        for reason in reasons:
            say(reason)


def _rate(rate: Row) -> tuple[str, str, str]:
    low, high = rate["interval"]
    return f"{rate['passes']}/{rate['trials']}", f"{rate['rate']:.0%}", f"{low:.0%} to {high:.0%}"
