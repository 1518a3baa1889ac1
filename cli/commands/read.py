"""Questions about runs."""

import sys
from typing import Annotated

import typer

from hushtrace.cli import reports, scoring
from hushtrace.cli.api import Api, segment
from hushtrace.cli.options import Json, Limit, Since, Tenant, Until
from hushtrace.cli.output import Row, emit, mention_limit, plain, say, table
from hushtrace.cli.spreadsheet import print_csv

app = typer.Typer()


def _filter(metavar: str, help: str) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Filters")


@app.command()
def runs(
    subject: Annotated[str | None, _filter("ID", "Of this user: an id or its pseudonym.")] = None,
    request: Annotated[str | None, _filter("ID", "Of this request.")] = None,
    trace: Annotated[str | None, _filter("ID", "Of this trace.")] = None,
    conversation: Annotated[str | None, _filter("ID", "Of this conversation.")] = None,
    profile: Annotated[str | None, _filter("NAME", "Of this type of task.")] = None,
    release: Annotated[str | None, _filter("NAME", "Of this release.")] = None,
    status: Annotated[
        str | None, _filter("WORD", "ok, error, cancelled, limit, running or abandoned.")
    ] = None,
    outcome: Annotated[
        str | None, _filter("WORD", "failed or successful. A failed check fails a run.")
    ] = None,
    tool: Annotated[str | None, _filter("NAME", "That called this tool.")] = None,
    step: Annotated[
        str | None, _filter("NAME", "With a step of this name, or of this type if unnamed.")
    ] = None,
    label: Annotated[str | None, _filter("NAME", "With a step that chose this label.")] = None,
    empty: Annotated[str | None, _filter("NAME", "In which this tool or step returned nothing.")] = None,
    error: Annotated[str | None, _filter("CLASS", "With this error class, on the run or any span.")] = None,
    finding: Annotated[str | None, _filter("RULE", "With a finding of this rule.")] = None,
    top_level: Annotated[
        bool, typer.Option("--top-level", help="Count sub-agents as part of their top-level run.")
    ] = False,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    query = {name: value for name, value in locals().items() if name != "json"}
    found = Api.configured().get("runs", **query)
    emit(found, json, reports.runs)
    mention_limit(found, limit, json)


@app.command()
def show(
    run: Annotated[str, typer.Argument(help="The run's id.")], tenant: Tenant = None, json: Json = False
) -> None:
    """Show a run as a tree, with time, tokens and cost for each span, and its scores."""
    api = Api.configured()
    detail = api.get(f"runs/{segment(run)}", tenant=tenant)
    scores = api.get("scores", run=detail["run_id"], tenant=detail["tenant_hash"], limit=100_000)
    emit(detail | {"scores": scores}, json, reports.run)
    if not json:
        scoring.scores(scores)


@app.command()
def costs(
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Group by run, tenant, subject, model, provider, profile, tool, release, day."
        ),
    ] = None,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first groups.")] = None,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
) -> None:
    """Add up tokens and money, and say how much is unknown."""
    if csv and json:
        raise typer.BadParameter("choose --csv or --json")
    names = " ".join(by or ()).replace(",", " ").split()
    found = Api.configured().get("costs", by=",".join(names) or None, tenant=tenant, since=since, until=until)
    if csv:
        columns = list(dict.fromkeys([*names, *(found[0] if found else ())]))
        print_csv(columns, found[:limit], text={*names, "tenant"} - {"day"})
    else:
        emit(found[:limit], json, lambda rows: reports.costs(rows, names))


@app.command()
def findings(
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Only this rule's.")] = None,
    unreviewed: Annotated[bool, typer.Option("--unreviewed", help="Only those with no review.")] = False,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List what the rules found, such as loops."""
    found = Api.configured().get(
        "findings", rule=rule, unreviewed=unreviewed, tenant=tenant, since=since, until=until, limit=limit
    )
    emit(found, json, reports.findings)
    mention_limit(found, limit, json)


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One ClickHouse query, or - to read standard input.")],
    json: Json = False,
) -> None:
    """Run read-only SQL over the views (admins only)."""
    emit(Api.configured().post("sql", query=sys.stdin.read() if query == "-" else query), json, _rows)


def _rows(rows: list[Row]) -> None:
    if rows:
        table(list(rows[0]), ([plain(value) for value in row.values()] for row in rows))
    else:
        say("No rows.")
