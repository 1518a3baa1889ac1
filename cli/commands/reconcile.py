"""Providers' bills against the ledger."""

import re
from collections import defaultdict
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushtrace.cli.api import Api
from hushtrace.cli.options import Json
from hushtrace.cli.output import Row, emit, say, table
from hushtrace.cli.verdicts import FAILED

if TYPE_CHECKING:
    from hushtrace.jobs.reconciliation.bills import Bill

app = typer.Typer()
_REQUEST_BYTES = 128 * 1024
"""Half of what the API takes, which leaves room for the bill that passes it."""
Mark = StrEnum("Mark", ["point", "comma"])
Order = StrEnum("Order", ["dmy", "mdy"])


@app.command()
def reconcile(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Cost and usage reports, oldest first.")
    ],
    tolerance: Annotated[str, typer.Option(help="For each day and model: a percentage, or dollars.")] = "1%",
    provider: Annotated[str | None, typer.Option(help="Who billed, for a sheet that does not say.")] = None,
    currency: Annotated[str | None, typer.Option(help="Of a sheet that does not say. Default: USD.")] = None,
    decimal: Annotated[Mark | None, typer.Option(help="The decimal mark, if a sheet leaves it open.")] = None,
    dates: Annotated[
        Order | None, typer.Option(help="Day or month first, if a sheet leaves it open.")
    ] = None,
    partial: Annotated[bool, typer.Option("--partial", help="Accept a report that lacks pages.")] = False,
    add: Annotated[bool, typer.Option("--add", help="Add up files that cover the same days.")] = False,
    json: Json = False,
) -> None:
    """Compare providers' bills with the ledger. Exits with 3 past the tolerance."""
    from hushtrace.jobs.reconciliation.compare import TOLERANCE
    from hushtrace.jobs.reconciliation.files import read
    from hushtrace.jobs.reconciliation.sheets import Options

    if not re.match(TOLERANCE, tolerance := tolerance.removeprefix("$")):
        raise typer.BadParameter("give a percentage (0.5%) or dollars (2.50)", param_hint="--tolerance")
    reading = read(files, Options(decimal, dates, provider, currency, partial, add))
    api = Api.configured()
    _save(api, reading.bills)
    days = defaultdict(set)
    for bill in reading.bills:
        days[bill.provider].add(bill.day)
    result = api.post(
        "reconciliations", days={name: sorted(days[name]) for name in days}, tolerance=tolerance
    )
    emit(result | {"notes": reading.notes}, json, _show)
    if not result["within_tolerance"]:
        raise typer.Exit(FAILED)


def _save(api: Api, bills: list["Bill"]) -> None:
    batch: list[str] = []
    size = 0
    for number, bill in enumerate(bills, 1):
        batch.append(bill.model_dump_json(exclude_defaults=True))
        size += len(batch[-1]) + 1
        if size > _REQUEST_BYTES or number == len(bills):
            body = f'{{"bills":[{",".join(batch)}]}}'.encode()
            api.request("POST", "/api/v1/bills", body, {"Content-Type": "application/json"}, retries=2)
            batch, size = [], 0


def _money(amount: str | None, currency: str = "USD") -> str:
    if amount is None:
        return "unknown"
    value = Decimal(amount)
    digits = f"{abs(value):,.{4 if 0 < abs(value) < 1 else 2}f}"
    return ("-" if value < 0 else "") + (f"${digits}" if currency == "USD" else f"{digits} {currency}")


def _cause(cause: Row) -> str:
    words = [
        {"shown": "", "likely": "likely", "possible": "possibly"}[cause["evidence"]],
        cause["cause"].replace("_", " "),
        cause["calls"] and f"({cause['calls']:,})",
        cause["amount"] and _money(cause["amount"]),
    ]
    return " ".join(filter(None, words))


def _cells(row: Row) -> tuple[str, ...]:
    causes = list(map(_cause, row["causes"]))
    if row["billed"] is None and row["billed_tokens"] is not None:
        causes.insert(0, f"{row['billed_tokens']:,} tokens billed, {row['recorded_tokens']:,} recorded")
    return (
        row["day"],
        row["provider"],
        row["model"] or ("(all models)" if row["kind"] == "model" else f"({row['kind']})"),
        _money(row["billed"], row["currency"]),
        _money(row["recorded"]) if row["currency"] == "USD" else "",
        _money(row["difference"]),
        "ok" if row["within_tolerance"] else "failed",
        "; ".join(causes),
    )


def _show(result: Row) -> None:
    rows, totals = result["rows"], result["totals"]
    amounts = ("Billed", "Recorded", "Difference")
    table(("Day (UTC)", "Provider", "Model", *amounts, "Check", "Causes"), map(_cells, rows), right=amounts)
    say()
    sums = [
        (name, _money(totals[name.lower()])) for name in amounts if any(row["difference"] for row in rows)
    ]
    sums += [(f"  {name.replace('_', ' ')}", _money(amount)) for name, amount in totals["causes"].items()]
    sums += [
        ("Billed, not compared", _money(amount, code)) for code, amount in totals["other_currencies"].items()
    ]
    if sums:
        table(("Total", "Amount"), sums, right=("Amount",))
        say()
    for note in result["notes"]:
        say(f"{note}.", fg="yellow")
    failed = sum(not row["within_tolerance"] for row in rows)
    limit = result["tolerance"] if result["tolerance"].endswith("%") else f"${result['tolerance']}"
    say(f"{failed:,} of {len(rows):,} rows are past the tolerance of {limit}.", bold=True)
