"""Publish an outbox."""

from typing import Annotated

import typer

from hushtrace.cli.api import load_settings
from hushtrace.cli.output import say

app = typer.Typer()


@app.command()
def relay(
    database: Annotated[
        str, typer.Argument(envvar="HUSHTRACE_OUTBOX", help="A postgresql:// URL or a SQLite file.")
    ],
    once: Annotated[bool, typer.Option("--once", help="Stop when nothing is left to publish.")] = False,
) -> None:
    """Publish the events that agents committed to an outbox table."""
    from hushtrace.producers import OutboxError, Relay

    with Relay(database, load_settings()) as publisher:
        if not once:
            publisher.run()
        events, refused = publisher.drain()
    say(f"Published {events:,} events")
    if refused:
        raise OutboxError(f"{refused:,} refused rows stay in the table")
