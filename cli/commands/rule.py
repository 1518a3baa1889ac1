"""Move rules between observing and enforcing."""

from typing import Annotated

import typer

from hushtrace.cli.api import Api, Failure
from hushtrace.cli.options import Json, Since, Tenant, Until
from hushtrace.cli.output import Row, clock, emit, say, table

app = typer.Typer()
rules = typer.Typer(help="See how rules do, and enforce those that earn it.", no_args_is_help=True)
app.add_typer(rules, name="rule")

_Rule = Annotated[str, typer.Argument(help="`loop`, or the name of one of your checks.")]
_Profile = Annotated[str, typer.Option(metavar="NAME", help="The type of task.")]
_Whose = Annotated[str | None, typer.Option(metavar="NAME", help="The token's, else every tenant.")]


@rules.command()
def report(
    rule: Annotated[str | None, typer.Argument(help="Only this rule.")] = None,
    profile: Annotated[str | None, typer.Option(metavar="NAME", help="Only this profile.")] = None,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
) -> None:
    """Show firing and false-alarm rates by rule and profile, with 95% intervals."""
    rows = Api.configured().get(
        "rules/report", rule=rule, profile=profile, tenant=tenant, since=since, until=until
    )
    emit(rows, json, _report)


def _report(rows: list[Row]) -> None:
    heads = ("Rule", "Profile", "Mode", "Runs", "Fires in", "Findings", "Reviewed", "False alarms")
    cells = (
        (
            *(row["rule"], row["profile"], row["mode"], row["runs"], _rate(row, "firing")),
            *(row["findings"], row["reviewed"], _rate(row, "false_alarm")),
        )
        for row in rows
    )
    table(heads, cells, right=heads[3:])


def _rate(row: Row, name: str) -> str:
    rate, interval = row[f"{name}_rate"], row[f"{name}_interval"]
    return "unknown" if rate is None else f"{rate:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"


@rules.command()
def promote(
    rule: _Rule,
    profile: _Profile,
    tenant: _Whose = None,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Promote without the evidence. Audited.")
    ] = None,
    json: Json = False,
) -> None:
    """Enforce a rule for a profile, once enough of its findings proved right."""
    made = Api.configured().post(
        "rules/promote", rule=rule, profile=profile, tenant=tenant, override=override
    )
    whose = f"tenant {made['tenant']}" if made["tenant"] else "every tenant"
    emit(made, json, lambda _: say(f"Enforcing {rule} in profile {profile}, for {whose}."))


@rules.command()
def demote(rule: _Rule, profile: _Profile, tenant: _Whose = None, json: Json = False) -> None:
    """Go back to observing."""
    lifted = Api.configured().post("rules/demote", rule=rule, profile=profile, tenant=tenant)
    if not lifted:
        raise Failure("That rule is not promoted for that profile; see `hushtrace rule list`")
    emit(lifted, json, lambda _: say(f"Observing {rule} in profile {profile}."))


@rules.command("list")
def list_modes(tenant: Tenant = None, json: Json = False) -> None:
    """List the promoted rules. Every other rule observes."""
    emit(Api.configured().get("rules", tenant=tenant), json, _modes)


def _modes(rows: list[Row]) -> None:
    if not rows:
        say("No rule is promoted.")
        return
    cells = (
        (
            *(row["rule"], row["profile"], row["tenant"] or "(all)", row["mode"]),
            *(clock(row["since"]), "yes" if row["overridden"] else ""),
        )
        for row in rows
    )
    table(("Rule", "Profile", "Tenant", "Mode", "Since (UTC)", "Override"), cells)
