"""Declarations of tools, for the loop and policy rules."""

from typing import Annotated

import typer

from hushtrace.cli.api import Api
from hushtrace.cli.options import Json, Tenant
from hushtrace.cli.output import Row, emit, table

app = typer.Typer()
tool = typer.Typer(help="Declare a tool as polling, or as needing a policy decision.", no_args_is_help=True)
app.add_typer(tool, name="tool")


@tool.command("set")
def set_tool(
    name: Annotated[str, typer.Argument(help="The tool's name, as its events give it.")],
    polling: Annotated[bool, typer.Option("--polling", help="Repeating it is no loop.")] = False,
    needs_decision: Annotated[
        bool, typer.Option("--needs-decision", help="Running it with no policy decision is a finding.")
    ] = False,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="The token's, else all.")] = None,
    json: Json = False,
) -> None:
    """Declare a tool, in place of its earlier declaration. With neither flag it is an ordinary tool."""
    terms = {"polling": polling, "needs_decision": needs_decision}
    emit(Api.configured().post("tools", tool=name, tenant=tenant, **terms), json, lambda row: _tools([row]))


@tool.command("list")
def list_tools(tenant: Tenant = None, json: Json = False) -> None:
    """List the declared tools."""
    emit(Api.configured().get("tools", tenant=tenant), json, _tools)


def _tools(rows: list[Row]) -> None:
    table(("Tool", "Tenant", "Polling", "Needs a decision"), map(_cells, rows))


def _cells(row: Row) -> list[object]:
    flags = ("yes" if row[flag] else "no" for flag in ("polling", "needs_decision"))
    return [row["tool"], row["tenant"] or "(all)", *flags]
