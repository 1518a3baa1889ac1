"""The release gate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushtrace.cli.options import Json
from hushtrace.cli.output import emit, say, table
from hushtrace.cli.verdicts import FAILED, UNDECIDED

if TYPE_CHECKING:
    from hushtrace.evals.gate.verdicts import Report

app = typer.Typer()
_STATUS = {"pass": 0, "fail": FAILED, "missing": UNDECIDED}


@app.command()
def gate(
    file: Annotated[Path, typer.Argument(help="The gate's TOML file.")] = Path("gate.toml"),
    save_baseline: Annotated[
        bool, typer.Option("--save-baseline", help="Make this release the baseline, if it is sound.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Run this kind alone; the rest are missing.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a Markdown summary here.")] = None,
    json: Json = False,
) -> None:
    """Compare your agent with its baseline. Exits with 3 for a failure, and 4 for missing evidence."""
    from hushtrace.evals.gate import reports, run
    from hushtrace.evals.gate.verdicts import KINDS

    if set(only or ()) - set(KINDS):
        raise typer.BadParameter(f"the kinds are {', '.join(KINDS)}", param_hint="--only")
    if only and save_baseline:
        raise typer.BadParameter("a baseline needs every kind of evidence", param_hint="--only")
    files = [(path, write) for path, write in ((junit, reports.junit), (markdown, reports.markdown)) if path]
    # If the gate cannot finish, CI must not publish the report of an earlier run.
    for path, _ in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
    report = run.gate(file, [kind for kind in KINDS if kind in (only or ())], save_baseline)
    for path, write in files:
        path.write_text(write(report), "utf-8")
    emit(report.model_dump(mode="json"), json, lambda _: _show(report, save_baseline))
    raise typer.Exit(_STATUS[report.verdict])


def _show(report: "Report", saving: bool) -> None:
    from hushtrace.evals.gate.reports import HEADLINES, shown

    for head, rows in (("Evidence", report.evidence), ("Judge", report.judges)):
        lines = [
            (*(("", "") if number else (row.name, row.verdict)), reason)
            for row in rows
            for number, reason in enumerate(shown(row))
        ]
        if lines:
            table((head, "Verdict", "Reasons"), lines)
            say()
    saved = "The baseline was saved." if report.verdict == "pass" else "No baseline was saved."
    say(f"{HEADLINES[report.verdict]}. {saved if saving else ''}".rstrip(), bold=True)
