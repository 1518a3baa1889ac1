"""Rotate, list and retire the keys that make pseudonyms and digests."""

from typing import Annotated

import typer

from hushtrace.cli.api import Api, segment
from hushtrace.cli.options import Json
from hushtrace.cli.output import Row, clock, emit, say, table

app = typer.Typer()
key = typer.Typer(help="Rotate, list and retire pseudonym keys.", no_args_is_help=True)
app.add_typer(key, name="key")


@key.command()
def rotate(json: Json = False) -> None:
    """Make a new key. Look-ups and erasure span the old ones."""
    emit(Api.configured().post("keys"), json, _rotated)


def _rotated(made: Row) -> None:
    if made["key"] is None:
        say(f"Key {made['id']} is now current, and {made['previous']} is held for look-ups.")
        say("Agents that read this data folder use it from their next start. Give others the file `key`.")
        return
    say(f"Made key {made['id']}. It is not in use yet, and is shown only now:")
    say(f"HUSHTRACE_KEY={made['key']}")
    keep = f", add key {made['previous']} to HUSHTRACE_OLD_KEYS," if made["old_keys_needed"] else ""
    say(f"1. On each worker, then on each server: set it{keep} and restart.")
    say("2. Check with `hushtrace key list` that it is current.")
    say("3. Give it to agents. Until then they go on working with the old one.")


@key.command("list")
def list_keys(json: Json = False) -> None:
    """List the keys, with how much stored data each made."""
    emit(Api.configured().get("keys"), json, _keys)


def _keys(rows: list[Row]) -> None:
    heads = ("Id", "State", "Runs", "Quotas", "Made", "Retired")
    cells = (
        (k["id"], k["state"], f"{k['runs']:,}", k["quotas"], clock(k["created_at"]), clock(k["retired_at"]))
        for k in rows
    )
    table(heads, cells, right=heads[2:4])


@key.command()
def retire(
    id: Annotated[str, typer.Argument(help="The id from `key list`.")],
    force: Annotated[
        bool, typer.Option("--force", help="Even if no user's id can then find its runs, or erase them.")
    ] = False,
    json: Json = False,
) -> None:
    """Give up a key that no stored data needs."""
    emit(Api.configured().post(f"keys/{segment(id)}/retire", force=force), json, _retired)


def _retired(done: Row) -> None:
    say(f"Retired key {done['key']['id']}.")
    if done["still_configured"]:
        say("Take it out of HUSHTRACE_OLD_KEYS on each server and worker, and restart them.")
