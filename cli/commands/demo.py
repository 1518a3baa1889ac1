"""A server of its own, filled by an example agent."""

import os
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from hushtrace.cli import reports
from hushtrace.cli.api import Api, Failure, NoAnswer
from hushtrace.cli.output import say

if TYPE_CHECKING:
    from hushtrace.schemas.settings import Settings

app = typer.Typer()

_HOST, _USUAL_PORT = "127.0.0.1", 4318
_OVERRIDES = ("HUSHTRACE_TOKEN", "HUSHTRACE_KEY", "HUSHTRACE_KAFKA", "HUSHTRACE_CLICKHOUSE")


class _Finished(Exception):
    """Stops the server from its `ready` callback."""


@app.command()
def demo(
    serve: Annotated[bool, typer.Option(help="Stay up after printing the results.")] = True,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 4318 if free, else any.")
    ] = None,
) -> None:
    """Try Hushtrace on simulated data, apart from your own."""
    say(
        "Hushtrace demo. The data is simulated: scripted agents and reviewers, through the real SDK and API.",
        bold=True,
    )
    from hushtrace import server
    from hushtrace.cli.example import staff
    from hushtrace.schemas.settings import Settings

    def ready(url: str) -> None:
        _record(settings.model_copy(update={"url": url}))
        api = Api(url, settings.secret("token"))
        _report(api)
        if not serve:
            raise _Finished
        _invite(api, settings.data)
        # Ctrl-C may stop the server under the team's feet.
        with suppress(NoAnswer):
            staff.work(api)
            say("The simulated team has now reviewed, judged, reconciled and erased.", dim=True)

    with TemporaryDirectory(prefix="hushtrace-demo-") as folder:
        # Unlike `Settings.load`, this reads nothing from the environment or the user's data folder.
        settings = Settings.model_validate({"data": folder, "capture": "fixture"}).with_secrets()
        try:
            server.serve(settings, _HOST, port if port is not None else _usual_port() if serve else 0, ready)
        except _Finished:
            return


def _usual_port() -> int:
    try:
        with socket.create_server((_HOST, _USUAL_PORT)):
            return _USUAL_PORT
    except OSError:
        return 0


def _record(settings: "Settings") -> None:
    from hushtrace.cli.example import traffic
    from hushtrace.producers import Producer

    plain = settings.model_copy(update={"capture": "metadata"})
    with Producer(plain) as producer, Producer(settings) as with_content:
        traffic.record(producer, with_content)
        if not (producer.flush(timeout=60) and with_content.flush(timeout=60)):
            raise Failure("The demo's server did not store the example's events")


def _report(api: Api) -> None:
    runs = api.get("runs", limit=8)
    _heading("What happened?", "runs --limit 8")
    reports.runs(runs)
    delegator = next(run["parent_run_id"] for run in runs if run["parent_run_id"])
    _heading("Where did one run's time and money go?", f"show {delegator}")
    reports.run(api.get(f"runs/{delegator}"))
    _heading("What went wrong?", "findings --limit 4")
    reports.findings(api.get("findings", limit=4))
    for by in ("release", "tenant"):
        _heading(f"What did it cost, by {by}?", f"costs --by {by}")
        reports.costs(api.get("costs", by=by), [by])


def _heading(question: str, command: str) -> None:
    say()
    say(question, bold=True, fg="cyan", nl=False)
    say(f"  $ hushtrace {command}", dim=True)


def _invite(api: Api, folder: Path) -> None:
    line = f"export HUSHTRACE_URL={api.url} HUSHTRACE_DATA={shlex.quote(str(folder))}"
    # `make demo` runs from a virtual environment that the user has not activated.
    if not shutil.which("hushtrace"):
        line += f' PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'
    if overrides := [name for name in _OVERRIDES if name in os.environ]:
        line += f"; unset {' '.join(overrides)}"
    say()
    say("Open this link to see it all. It signs you in once:")
    say()
    say(f"  {api.sign_in_link()}", bold=True)
    say()
    say("To point the CLI and the SDK at the demo, paste this in another terminal:")
    say()
    say(f"  {line}", bold=True)
    say()
    say("Ctrl-C stops the demo and deletes its data.")
