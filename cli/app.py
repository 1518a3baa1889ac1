"""Gather the commands: each module in `commands/` has an `app`, and imports heavy libraries only when run."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from hushtrace.cli import commands


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"hushtrace {version('hushtrace')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Privacy-first observability for AI agents. Start with `hushtrace demo`."""


def build() -> typer.Typer:
    app = typer.Typer(
        callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for module in iter_modules(commands.__path__):
        app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)
    return app
