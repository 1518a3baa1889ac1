"""Take a backup, and restore one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hushtrace.cli import options
from hushtrace.cli.api import Api, Failure, load_settings
from hushtrace.cli.output import Row, clock, emit, say

app = typer.Typer()


def _flag(name: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, help=help)
    return option


@app.command()
def backup(
    destination: Annotated[str, typer.Argument(help="A new folder on the server, or s3://bucket/prefix.")],
    as_json: options.Json = False,
) -> None:
    """Copy every table, the archive and the vault, while the server runs."""
    api = Api.configured(patient=True)
    place = destination if "://" in destination else os.path.abspath(destination)
    emit(api.post("backups", destination=place), as_json, _show_backup)


@app.command()
def restore(
    source: Annotated[str, typer.Argument(help="A backup's folder, or s3://bucket/prefix.")],
    replace: Annotated[bool, _flag("--replace", "Discard what the store holds now.")] = False,
    tombstones: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Another data folder's tombstones.jsonl."),
    ] = None,
    without_later_tombstones: Annotated[
        bool, _flag("--without-later-tombstones", "Accept that what was erased since comes back.")
    ] = False,
    keep_tokens: Annotated[
        bool, _flag("--keep-tokens", "Keep issued tokens, even if later revocations are unknown.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Load a backup and apply every tombstone. Stop the server and the workers first."""
    from hushtrace.jobs.backup import restoring
    from hushtrace.sinks.objects import Folder

    settings = load_settings()
    # The embedded store has a lock of its own.
    if settings.clickhouse and _answers(settings.url):
        raise Failure(f"A server is running at {settings.url}; stop it and the workers before a restore")
    choices = restoring.Choices(replace, tuple(tombstones or ()), without_later_tombstones, keep_tokens)
    emit(restoring.restore(settings, Folder(source), choices).model_dump(mode="json"), as_json, _show_restore)


def _answers(url: str) -> bool:
    with suppress(Failure):
        Api(url, "none").request("GET", "/healthz")
        return True
    return False


def _contents(backup: Row) -> str:
    files = "".join(f", {count:,} files of the {name}" for name, count in backup["files"].items() if count)
    return f"{sum(backup['rows'].values()):,} rows{files}, and a ledger of ${backup['ledger_usd']}"


def _show_backup(backup: Row) -> None:
    say(f"Backed up {_contents(backup)}.")
    say(f"It holds no secrets. A restore needs the key {backup['key_id']} and the latest tombstones.jsonl.")


def _show_restore(done: Row) -> None:
    say(f"Restored the backup of {clock(done['backup']['started_at'])} UTC: {_contents(done['backup'])}.")
    sources = ", ".join(["the backup", *done["tombstone_sources"]])
    say(f"Applied {done['tombstones']:,} tombstones from {sources}. The ledger is at ${done['ledger_usd']}.")
    if not done["controls_are_current"]:
        say("Holds and revocations made after the backup are unknown here: make them again.", fg="yellow")
    if revoked := done["revoked_tokens"]:
        say(f"{revoked:,} issued tokens are revoked; make new ones, or restore with --keep-tokens.")
