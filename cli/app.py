"""Gather the commands: each module in `commands/` has an `app`, and imports heavy libraries only when run."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hushtrace.cli import commands

PANELS = {
    "Run Hushtrace": "demo serve open doctor worker relay import export backup restore",
    "Find what went wrong": "health runs show diff hotspots findings sample cause sql",
    "Account for money": "costs prices reprice reconcile quota",
    "Watch and enforce": "alert rule tool",
    "Evaluate": "review scores check scenario replay judge calibrate gate",
    "Protect people's data": "erase erasure hold retention subject exports vault key token audit sentinel",
}
"""The order of `--help`. A command that is not listed comes first, under Commands."""
_PANEL_OF = {name: title for title, names in PANELS.items() for name in names.split()}


class _Panelled(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_PANEL_OF, *self.commands]))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, title in _PANEL_OF.items():
            self.commands[name].rich_help_panel = title  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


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


def _names(part: typer.Typer) -> list[object]:
    named = [
        command.name or getattr(command.callback, "__name__", "") for command in part.registered_commands
    ]
    return [*named, *(group.name for group in part.registered_groups)]


def build(asked: str = "") -> typer.Typer:
    """Typer is slow to prepare a command, so if `asked` names one, the other modules' are left out."""
    app = typer.Typer(
        cls=_Panelled,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    parts = [import_module(f"{commands.__name__}.{m.name}").app for m in iter_modules(commands.__path__)]
    for part in [part for part in parts if asked in _names(part)] or parts:
        app.add_typer(part)
    return app
