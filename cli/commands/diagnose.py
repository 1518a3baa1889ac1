"""Find out why runs fail."""

import shlex
from typing import Annotated, Literal
from urllib.parse import urlencode

import typer

from hushtrace.cli.api import Api, segment
from hushtrace.cli.options import Json, Since, Tenant, Until
from hushtrace.cli.output import Row, clock, emit, plain, say, table

app = typer.Typer()
RunId = Annotated[str, typer.Argument(help="The run's id.")]


@app.command()
def diff(
    run: RunId,
    other: Annotated[str | None, typer.Argument(help="Default: the most similar successful run.")] = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Name the first span at which two runs differ, and any changed version."""
    emit(Api.configured().get(f"diff/{segment(run)}", other=other, tenant=tenant), json, _diff)


@app.command()
def hotspots(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Only these of tool, step, empty, error, profile, tenant, release."),
    ] = None,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="At most this many rows.")] = 20,
    json: Json = False,
) -> None:
    """Rank what is more common in failed runs than in successful ones."""
    found = Api.configured().get(
        "hotspots", by=",".join(by or ()), tenant=tenant, since=since, until=until, limit=limit
    )
    scope = {"tenant": tenant, "since": since and since.isoformat(), "until": until and until.isoformat()}
    emit(found, json, lambda answer: _hotspots(answer, scope))


@app.command()
def sample(
    seed: Annotated[int, typer.Option(min=0, help="The same seed draws the same runs.")] = 0,
    failed: Annotated[int, typer.Option(min=0, help="How many failed runs.")] = 20,
    successful: Annotated[int, typer.Option(min=0, help="How many successful runs.")] = 10,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
) -> None:
    """Draw failed and successful runs to review, and tally their causes."""
    found = Api.configured().get(
        "sample", seed=seed, failed=failed, successful=successful, tenant=tenant, since=since, until=until
    )
    emit(found, json, _sample)


@app.command()
def cause(
    run: RunId,
    cause: Annotated[Literal["context", "tool", "model"], typer.Argument(help="What was at fault.")],
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Record why a run went wrong (reviewers and admins)."""
    query = "" if tenant is None else urlencode({"tenant": tenant}, errors="surrogateescape")
    stored = Api.configured().post(f"causes/{segment(run)}?{query}", cause=cause)
    emit(stored, json, lambda row: say(f"The cause of {row['run_id']} is now {row['cause']}."))


def _change(change: Row) -> str:
    mine, others = ("none" if v in (None, "", {}, []) else plain(v) for v in (change["run"], change["other"]))
    return f"{change['field']}: {mine}, against {others}"


def _how(difference: Row) -> list[str]:
    alone = {"inserted": "only in this run", "missing": "only in the other run"}
    return list(map(_change, difference["changes"])) or [alone[difference["change"]]]


def _diff(answer: Row) -> None:
    run, other, first = answer["run"], answer["other"], answer["first_divergence"]
    say(f"Run {run['run_id']} ({run['status']}), against {other['run_id']} ({other['status']})", bold=True)
    if answer["chosen_because"]:
        say(f"Chosen because {'; '.join(answer['chosen_because'])}.", dim=True)
    if answer["failed_checks"]["run"] or answer["failed_checks"]["other"]:
        say(_change(answer["failed_checks"]).replace("failed", "Failed", 1))
    say()
    if first is None:
        say("The runs' spans do not differ.")
    else:
        say(f"First divergence: {first['path']}", bold=True)
        for line in _how(first):
            say(f"  {line}")
        if first["weight"] == "incidental":
            say("  Only contents differ, as they may between any two runs.", dim=True)
    say()
    say("Changed versions:" if answer["versions"] else "No version changed.")
    for change in answer["versions"]:
        say(f"  {_change(change)}")
    if rest := [row for row in answer["differences"] if row != first]:
        say()
        table(
            ("Also differs", "Step", "Weight", "How"),
            ((row["path"], row["step"] or "", row["weight"], "; ".join(_how(row))) for row in rest),
        )
    if answer["unlisted"]:
        say(f"{answer['unlisted']:,} incidental or later difference(s) are not listed.", dim=True)
    if answer["approximate"]:
        say("These runs are long and unlike, so their later spans were paired by position.", dim=True)


def _hotspots(answer: Row, scope: Row) -> None:
    if not answer["failed"]:
        say(f"No failed runs, and {answer['successful']:,} successful.")
        return
    say(f"{answer['failed']:,} failed and {answer['successful']:,} successful runs", bold=True)
    numbers = ("Failed", "Rate", "In failed", "In successful", "Excess")
    table(
        ("Hot spot", *numbers, "Its failed runs"),
        (
            (
                _title(row),
                f"{row['failed']:,}/{row['runs']:,}",
                *(_percent(row[name]) for name in ("failure_rate", "share_of_failed", "share_of_successful")),
                f"≥ {row['excess']:.0%}" if row["excess"] > 0 else "-",
                _command({**scope, **row["filter"]}),
            )
            for row in answer["hotspots"]
        ),
        right=numbers,
    )


def _title(row: Row) -> str:
    if row["dimension"] == "empty":
        return f"{row['value']} returned nothing"
    return f"{row['dimension']} {row['value']}" + (f" = {row['label']}" if row["label"] else "")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _command(filters: Row) -> str:
    words = ["runs"]
    for name, value in filters.items():
        if value:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    return shlex.join(words)


def _sample(answer: Row) -> None:
    if not answer["runs"]:
        say("No runs match.")
        return
    table(
        ("Run", "Started (UTC)", "Tenant", "Profile", "Outcome", "Status", "Error", "Cause"),
        (
            (
                *(run["run_id"], clock(run["started_at"]), run["tenant"], run["profile"], run["outcome"]),
                *(run["status"], run["error_code"], run["cause"] or ""),
            )
            for run in answer["runs"]
        ),
    )
    say()
    say(f"Causes so far: {', '.join(f'{name} {count}' for name, count in answer['causes'].items())}")
