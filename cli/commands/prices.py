"""Check a price file, and price stored calls again."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from hushtrace.cli import options
from hushtrace.cli.api import Api, load_settings
from hushtrace.cli.output import printable

app = typer.Typer()


@app.command()
def prices(
    file: Annotated[Path | None, typer.Argument(help="HUSHTRACE_PRICES by default.")] = None,
    as_json: options.Json = False,
) -> None:
    """Check a price file, and list its entries as they are understood."""
    from hushtrace.pricing.prices import Prices

    settings = load_settings()
    loaded = Prices(settings.model_copy(update={"prices": file or settings.prices}))
    content = loaded.file.model_dump(mode="json", by_alias=True, exclude_defaults=True) if loaded.file else {}
    if as_json:
        typer.echo(json.dumps({"prices": loaded.versions} | content))
        return
    typer.echo(printable(f"Prices: {loaded.versions}"))
    for section in ("models", "tools", "exchange_rates"):
        for entry in content.get(section, ()):
            typer.echo(printable(f"{section}: {json.dumps(entry, ensure_ascii=False)}"))


@app.command()
def reprice(
    tenant: options.Tenant = None,
    since: options.Since = None,
    until: options.Until = None,
    model: Annotated[
        str | None, typer.Option(help="Only this model, as `costs --by model` names it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the totals and change nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Price stored calls again, at the server's present prices."""
    times = {"since": since and since.isoformat(), "until": until and until.isoformat()}
    asked = {"tenant": tenant, "model": model, "dry_run": dry_run} | times
    query = urlencode({name: value for name, value in asked.items() if value is not None})
    totals = Api.configured().request("POST", f"/api/v1/reprice?{query}")
    if as_json:
        typer.echo(json.dumps(totals))
        return
    verb = "Would change" if dry_run else "Changed"
    typer.echo(f"{verb} {totals['changed_rows']:,} of {totals['rows']:,} ledger rows.")
    for when in ("before", "after"):
        cost = Decimal(totals[f"cost_usd_{when}"]).normalize()
        typer.echo(f"{when.title() + ':':8}${cost:,f}, with {totals[f'unpriced_{when}']:,} calls unpriced")
    if skipped := totals["skipped_runs"]:
        typer.echo(f"{skipped:,} runs keep their prices, because their events are gone.")
