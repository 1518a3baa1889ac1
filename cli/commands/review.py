"""Human review: the queue, labels for runs, marks for findings, and rubrics."""

from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hushtrace.cli.api import Api, segment
from hushtrace.cli.options import Json, Since, Tenant, Until
from hushtrace.cli.output import Row, clock, emit, say, table


class _FindingByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        marks = args and args[0] not in self.commands and {"right", "wrong"} & set(args)
        return super().parse_args(ctx, ["finding", *args] if marks else args)


app = typer.Typer()
review = typer.Typer(cls=_FindingByDefault, help="Label runs, and mark findings.", no_args_is_help=True)
app.add_typer(review, name="review")

_Rubric = Annotated[str | None, typer.Option(metavar="NAME", help="By default, `task_done`.")]


class Verdict(StrEnum):
    right = "right"
    wrong = "wrong"


class Kind(StrEnum):
    run = "run"
    finding = "finding"


@review.command()
def queue(
    rubric: _Rubric = None,
    kind: Annotated[Kind | None, typer.Option(help="Only runs, or only findings.")] = None,
    tenant: Tenant = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="At most this many.")] = 20,
    json: Json = False,
) -> None:
    """List the runs that you have not labelled, and the findings that no one has marked."""
    found = Api.configured().get(
        "review-queue", rubric=rubric, kind=kind, tenant=tenant, since=since, until=until, limit=limit
    )
    emit(found, json, _queue)


def _queue(found: Row) -> None:
    rubric, items = found["rubric"], found["items"]
    if not items:
        say("Nothing waits for you.")
        return
    say(f"{rubric['name']}, version {rubric['version']}: {rubric['question']}", bold=True)
    cells = ((i["kind"], i["id"], i["name"], i["run_id"], i["tenant"], clock(i["time"])) for i in items)
    table(("Kind", "Id", "Profile or rule", "Run", "Tenant", "Time (UTC)"), cells)
    say(f"{len(items):,} of {found['waiting']:,}. Answer with:")
    say(f"  hushtrace review label RUN {'|'.join(rubric['labels'])} --rubric {rubric['name']}")
    say("  hushtrace review finding ID right|wrong")


@review.command()
def label(
    run: Annotated[str, typer.Argument(help="The run's id.")],
    label: Annotated[str, typer.Argument(help="One of the rubric's labels.")],
    rubric: _Rubric = None,
    tenant: Tenant = None,
    json: Json = False,
) -> None:
    """Answer a rubric's question for a run. It replaces your earlier answer."""
    path = f"labels/{segment(run)}" + (f"?tenant={segment(tenant)}" if tenant else "")
    score = Api.configured().post(path, label=label, rubric=rubric)
    emit(score, json, lambda s: say(f"Labelled run {s['run_id']}: {s['name']} is {s['label']}."))


@review.command()
def finding(
    finding: Annotated[str, typer.Argument(help="The id from `findings`.")],
    verdict: Annotated[Verdict, typer.Argument(help="`wrong` is a false alarm.")],
    json: Json = False,
) -> None:
    """Mark a finding right or wrong. The word `finding` may be left out."""
    marked = Api.configured().post(f"findings/{segment(finding)}/review", verdict=verdict)
    emit(marked, json, lambda m: say(f"Marked {m['verdict']}: {m['rule']} in run {m['run_id']}."))


@review.command()
def rubrics(json: Json = False) -> None:
    """List the rubrics."""
    emit(Api.configured().get("rubrics"), json, _rubrics)


@review.command()
def define(
    name: Annotated[str, typer.Argument(help="One word. A judge of the same name is calibrated against it.")],
    question: Annotated[str, typer.Option(help="What the reviewer is asked.")],
    labels: Annotated[str, typer.Option(metavar="A,B", help="The allowed answers.")],
    json: Json = False,
) -> None:
    """Add a rubric, or a new version of one."""
    words = [word.strip() for word in labels.split(",")]
    rubric = Api.configured().post("rubrics", name=name, question=question, labels=words)
    emit(rubric, json, lambda made: _rubrics([made]))


def _rubrics(rows: list[Row]) -> None:
    cells = ((r["name"], r["version"], ", ".join(r["labels"]), r["question"]) for r in rows)
    table(("Rubric", "Version", "Labels", "Question"), cells)
