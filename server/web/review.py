"""The queue of findings and runs, rules' readiness for enforcement, and judges' agreement with reviewers."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response

from hushtrace.queries import Scope
from hushtrace.queries.agreement import SLICES, judge_agreement, judge_versions
from hushtrace.queries.readiness import checks
from hushtrace.queries.results import Finding, RunDetail, Span
from hushtrace.queries.review import TASK_DONE, Item, Word, rubrics
from hushtrace.schemas.calibrations import THIN
from hushtrace.server.access import SIGHTED, scope_for
from hushtrace.server.api import labels, rules
from hushtrace.server.web.visits import Admit, Reviewing, Viewing, Visit

router = APIRouter(prefix="/review")

SPANS = 30
KEYS = "1234567890qwertyuiap"
"""One for each label that a rubric may have."""
Kind = Literal["finding", "run"]


@router.get("")
def queue_page(
    visit: Viewing,
    kind: Kind = "finding",
    rubric: Word = TASK_DONE.name,
    skip: Annotated[int, Query(ge=0, le=10_000)] = 0,
) -> Response:
    """The queue's order is fixed, so what was skipped is its first `skip` items. No score is read."""
    server = visit.server
    queue = labels.show_queue(visit.caller, visit.scope, server, rubric, kind, skip + 1)
    item = queue.items[skip] if skip < len(queue.items) else None
    run = server.queries.run(Scope(item.tenant_hash), item.run_id) if item and item.run_id else None
    finding = _finding(visit, item, run) if item and kind == "finding" else None
    spans = run.spans[1:] if run else []
    cited = [bool(finding and s.run_id == finding.run_id and cites(finding.evidence, s)) for s in spans]
    start = max(0, min(cited.index(True) - 5 if any(cited) else len(spans), len(spans) - SPANS))
    return visit.page(
        "review_queue.html",
        queue=queue,
        kind=kind,
        skip=skip,
        item=item,
        run=run,
        finding=finding,
        spans=list(zip(spans, cited, strict=True))[start : start + SPANS],
        start=start,
        labels=["right", "wrong"] if kind == "finding" else queue.rubric.labels,
        keys=KEYS,
        rubrics=list(rubrics(server.store)) if kind == "run" else [],
    )


@router.post("")
def label_from_page(
    visit: Reviewing,
    id: Annotated[str, Form()],
    label: Annotated[Word, Form()],
    of: Annotated[str, Form()] = "",
    version: Annotated[int | None, Form()] = None,
    kind: Kind = "finding",
    rubric: Word = TASK_DONE.name,
    skip: int | None = None,
) -> Response:
    server, caller = visit.server, visit.caller
    scope = scope_for(caller, of, server.directory)
    if kind == "run":
        labels.label_run(id, labels.Label(label=label, rubric=rubric, version=version), caller, scope, server)
    elif label in ("right", "wrong"):
        rules.review_finding(id, rules.Mark.model_validate({"verdict": label}), caller, scope, server)
    else:
        raise HTTPException(422, "A finding is right or wrong")
    asked = rubric if kind == "run" else None
    return visit.redirect("/review", kind=kind, rubric=asked, skip=skip, last=id, of=of, said=label)


@router.get("/rules")
def readiness_page(visit: Viewing) -> Response:
    """Over all time, as a promotion is judged."""
    server, scope = visit.server, Scope(visit.scope.tenant_hash)
    reports = [report for report in rules.report_rules(scope, server) if report.findings]
    others = {report.rule for report in reports} - {"loop"}
    return visit.page(
        "review_rules.html",
        reports=[(report, rules.shortfall(report, server)) for report in reports],
        observers=others - checks(server.store, scope) if others else others,
        needed=server.settings.promotion_reviews,
        ceiling=server.settings.promotion_false_alarms,
    )


@router.get("/judges")
def agreement_page(
    visit: Annotated[Visit, Depends(Admit(*SIGHTED))], judge: str = "", by: str = "profile"
) -> Response:
    server = visit.server
    versions = judge_versions(server.store, Scope(visit.scope.tenant_hash))
    chosen = next((v for v in versions if v.fingerprint == judge), versions[0] if versions else None)
    report = chosen and judge_agreement(
        server.store, visit.scope, server.queries.tenant_names(), chosen.name, [by], chosen.fingerprint
    )
    return visit.page("review_judges.html", versions=versions, report=report, by=by, slices=SLICES, thin=THIN)


def _finding(visit: Visit, item: Item, run: RunDetail | None) -> Finding | None:
    """One that has no run, such as an alert, is found by its time."""
    moment = Scope(item.tenant_hash, item.time, item.time + timedelta(microseconds=1))
    near = run.findings if run else visit.server.queries.findings(moment, 1000, item.name)
    return next((finding for finding in near if finding.id == item.id), None)


def cites(evidence: Mapping[str, Any], span: Span) -> bool:
    """Whether a finding is about this span of its run: by its tools, and by its steps where both have any."""
    first, last = (evidence.get(end, evidence.get("step")) for end in ("first_step", "last_step"))
    within = None if None in (first, last, span.step) else first <= span.step <= last
    if tools := evidence.get("tools") or ([evidence["tool"]] if "tool" in evidence else []):
        return span.kind == "tool" and span.name in tools and within is not False
    return bool(within)
