"""Questions about runs."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer

from hushtrace.cli import reports
from hushtrace.cli.api import Api
from hushtrace.cli.options import Json, Limit, Since, Tenant, Until
from hushtrace.cli.output import Row, emit, plain, say, table
from hushtrace.cli.spreadsheet import print_csv

app = typer.Typer()


@app.command()
def runs(
    subject: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this user's: an id or its pseudonym.")
    ] = None,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    found = Api.configured().get(
        "runs", subject=subject, tenant=tenant, since=since, until=until, limit=limit
    )
    emit(found, json, reports.runs)
    _mention_limit(found, limit, json)


@app.command()
def show(
    run: Annotated[str, typer.Argument(help="The run's id.")], tenant: Tenant = None, json: Json = False
) -> None:
    """Show a run as a tree, with time, tokens and cost for each span."""
    # Dots are escaped too, or an id such as `..` would be read as part of the path.
    path = quote(run, safe="", errors="surrogateescape").replace(".", "%2E")
    emit(Api.configured().get(f"runs/{path}", tenant=tenant), json, reports.run)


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
    tenant: Tenant = None, since: Since = None, until: Until = None, limit: Limit = 50, json: Json = False
) -> None:
    """List what the rules found, such as loops."""
    found = Api.configured().get("findings", tenant=tenant, since=since, until=until, limit=limit)
    emit(found, json, reports.findings)
    _mention_limit(found, limit, json)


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


def _mention_limit(rows: list[Row], limit: int, as_json: bool) -> None:
    if len(rows) == limit and not as_json:
        say(f"These are the newest {limit}; --limit shows more.", dim=True, err=True)
