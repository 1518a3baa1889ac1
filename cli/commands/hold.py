"""Legal holds."""

from typing import Annotated

import typer

from hushtrace.cli.api import Api, segment
from hushtrace.cli.options import Json, OneTenant, Tenant
from hushtrace.cli.output import Row, clock, emit, say, table

app = typer.Typer()
hold = typer.Typer(help="Keep data from erasure and expiry while a case is open.", no_args_is_help=True)
app.add_typer(hold, name="hold")


@hold.command()
def place(
    reason: Annotated[str, typer.Option(help="A case number. It stays on receipts, so name no person.")],
    tenant: OneTenant = None,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's runs.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run and its sub-agents.")] = None,
    json: Json = False,
) -> None:
    """Hold a subject, a run or, with neither, a whole tenant."""
    placed = Api.configured().post("holds", reason=reason, tenant=tenant, subject=subject, run_id=run)
    emit(placed, json, _placed)


def _placed(placed: Row) -> None:
    say(f"Placed {placed['id']} on a {placed['scope']}, in tenant {placed['tenant']}.")
    if placed["runs"] == 0:
        say("No run is stored for this subject: check the id and the tenant.", fg="yellow")


@hold.command("list")
def list_holds(tenant: Tenant = None, json: Json = False) -> None:
    """List the holds in force."""
    emit(Api.configured().get("holds", tenant=tenant), json, _holds)


def _holds(rows: list[Row]) -> None:
    cells = (
        [h["id"], clock(h["placed_at"]), h["tenant"], h["scope"], h["run_id"], h["reason"]] for h in rows
    )
    table(("Id", "Placed (UTC)", "Tenant", "Scope", "Run", "Reason"), cells)


@hold.command()
def release(id: Annotated[str, typer.Argument(help="The id from `hold list`.")], json: Json = False) -> None:
    """Release a hold. Erasures that it had suspended go on."""
    released = Api.configured().request("DELETE", f"/api/v1/holds/{segment(id)}")
    emit(released, json, lambda _: say(f"Released {id}."))
