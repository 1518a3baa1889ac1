"""How long data is kept, and the pass that archives and removes it."""

from typing import Annotated

import typer

from hushtrace.cli.api import Api, Failure, segment
from hushtrace.cli.options import Json, Tenant
from hushtrace.cli.output import Row, clock, emit, say, table

app = typer.Typer()
retention = typer.Typer(help="Say how long data is kept; archive and remove the old.", no_args_is_help=True)
app.add_typer(retention, name="retention")

NO_ARCHIVE = (
    "There is no archive, so events stay in ClickHouse until they expire; "
    "give the server and every worker one HUSHTRACE_ARCHIVE"
)
Purpose = Annotated[str, typer.Argument(help="traces, summaries, fixtures, ledger, audit or diagnostics.")]


@retention.command()
def show(tenant: Tenant = None, json: Json = False) -> None:
    """Show the terms by purpose, with their legal basis."""
    emit(Api.configured().get("retention", tenant=tenant), json, _overview)


@retention.command("set")
def set_terms(
    purpose: Purpose,
    basis: Annotated[str, typer.Option(help="The legal basis for keeping it so long.")],
    days: Annotated[int | None, typer.Option(help="Until it is removed.")] = None,
    hot_days: Annotated[int | None, typer.Option(help="Until a trace's events are archived.")] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Set a purpose's terms, for every tenant or for one."""
    terms = {"purpose": purpose, "basis": basis, "days": days, "hot_days": hot_days, "tenant": tenant}
    emit(Api.configured().post("retention", **terms), json, _changed)


@retention.command()
def reset(purpose: Purpose, tenant: Tenant = None, json: Json = False) -> None:
    """Withdraw terms that were set."""
    emit(Api.configured().post("retention/reset", purpose=purpose, tenant=tenant), json, _changed)


@retention.command()
def run(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    json: Json = False,
) -> None:
    """Run a pass now, and wait for it. The server also runs one each day."""
    report = Api.configured().post(f"retention/run?dry_run={dry_run}")
    if "detail" in report:
        raise Failure(f"{report['detail']}; the next pass goes on from there")
    emit(report, json, _report)


@retention.command("give-up")
def give_up(file: Annotated[str, typer.Argument(help="As an error named it.")], json: Json = False) -> None:
    """Forget an archive file that is lost for good, so that expiry and erasure can go on."""
    forgotten = Api.configured().request("DELETE", f"/api/v1/retention/files/{segment(file)}")
    emit(forgotten, json, lambda _: say(f"Forgot {file}."))


def _terms(rows: list[Row]) -> None:
    cells = (
        (r["tenant"] or "(all)", r["purpose"], r["hot_days"] or "", r["days"], r["source"], r["basis"])
        for r in rows
    )
    table(
        ("Tenant", "Purpose", "Hot days", "Days", "Terms", "Legal basis"), cells, right=("Hot days", "Days")
    )


def _overview(overview: Row) -> None:
    _terms(overview["terms"])
    if not overview["archive"]:
        say(f"{NO_ARCHIVE}.")
    if overview["last_pass"]:
        say(f"The last pass began at {clock(overview['last_pass']['time'])} UTC.")


def _changed(terms: Row) -> None:
    _terms([terms])
    say("The next pass applies this; `hushtrace retention run --dry-run` shows what it will do.")


def _report(report: Row) -> None:
    expired, archived = ("Would remove", "would archive") if report["dry_run"] else ("Removed", "archived")
    say(
        f"{expired} {report['expired_runs']:,} expired runs, "
        f"and {archived} {report['archived_events']:,} events of {report['archived_runs']:,} runs."
    )
    if report["removed"]:
        cells = ((row["purpose"], row["store"], f"{row['rows']:,}") for row in report["removed"])
        table(("Purpose", "Store", "Rows expired"), cells, right=("Rows expired",))
    if report["holds"]:
        say(f"Legal holds keep {report['held_runs']:,} expired runs: {', '.join(report['holds'])}.")
    if not report["archive"]:
        say(f"{NO_ARCHIVE}.")
