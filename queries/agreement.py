"""Judges' stored scores against reviewers' labels, and the standing of each version of a judge."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from hushtrace.queries.calibrations import calibrations
from hushtrace.queries.family import is_top
from hushtrace.queries.scope import QueryError, Scope
from hushtrace.rules.agreement import Item, Report, calibrate
from hushtrace.rules.labels import canonical
from hushtrace.schemas.calibrations import JUDGE_PROFILE, Standing, standing
from hushtrace.sinks.store import Store
from hushtrace.sinks.tenants import TenantNames

SLICES = {
    "profile": "profile",
    "release": "release",
    "tenant": "tenant_hash",
    "status": "status",
    "prompt_version": "prompt_version",
    "model_version": "model_version",
    "day": "toString(toDate(started_at))",
}


class JudgeVersion(BaseModel):
    name: str
    fingerprint: str
    version: str = Field(description="Of the rubric")
    standing: Standing
    scores: int
    missing: int
    first_scored_at: datetime
    last_scored_at: datetime


class Pending(BaseModel):
    tenant_hash: str
    run_id: str


class JudgeAgreement(Report):
    judge: JudgeVersion
    disputed: int = Field(description="Runs on which reviewers tied. They count among `missing_human`")


def judge_versions(store: Store, scope: Scope) -> list[JudgeVersion]:
    """Each version of a judge with scores in the scope, by name and then newest first."""
    rows = store.query(
        f"""SELECT name, scorer AS fingerprint, max(s.version) AS version, count() AS scores,
            countIf(label = '') AS missing, min(time) AS first_scored_at, max(time) AS last_scored_at
        FROM {scope.rows("scores", "time")} AS s WHERE source = 'judge'
        GROUP BY name, scorer ORDER BY name, first_scored_at DESC""",
        scope.parameters,
    )
    known = calibrations(store, scope.tenant_hash)
    return [JudgeVersion(**row, standing=standing(row["name"], row["fingerprint"], known)) for row in rows]


def pending_runs(
    store: Store, scope: Scope, fingerprint: str | None, profile: str | None, limit: int
) -> list[Pending]:
    """The newest agents' top-level runs that have ended, and have no label from this version of a judge.

    Those whose score is missing come last, so that they never keep the others from their turn.
    """
    rows = store.query(
        f"""WITH scored AS (
            SELECT * FROM {scope.rows("scores")} WHERE source = 'judge' AND scorer = {{judge:String}}
        )
        SELECT tenant_hash, run_id FROM {scope.rows("agent_runs", "started_at")}
        WHERE {is_top(scope)} AND status NOT IN ('running', 'dropped') AND profile != '{JUDGE_PROFILE}'
        AND ({{profile:String}} = '' OR profile = {{profile:String}}) AND (tenant_hash, run_id) NOT IN (
            SELECT tenant_hash, run_id FROM scored WHERE label != ''
        )
        ORDER BY (tenant_hash, run_id) IN (SELECT tenant_hash, run_id FROM scored), started_at DESC
        LIMIT {{limit:UInt64}}""",
        scope.parameters | {"judge": fingerprint or "", "profile": profile or "", "limit": limit},
    )
    return [Pending(**row) for row in rows]


def judge_agreement(
    store: Store,
    scope: Scope,
    tenants: TenantNames,
    rubric: str,
    by: Sequence[str] = (),
    fingerprint: str | None = None,
    baseline: str | None = None,
) -> JudgeAgreement | None:
    """Over the runs that began in the scope and that the judge, by default the newest, was run on.

    The human label is the one that most reviewers gave. With a `baseline`, both must have judged the run.
    None if a version has no scores.
    """
    if not set(by) <= SLICES.keys():
        raise QueryError(f"Stored scores can be sliced by {', '.join(SLICES)}")
    if rubric == "cause":
        raise QueryError("`cause` is a diagnosis, not a rubric")
    always = Scope(scope.tenant_hash)
    versions = {v.fingerprint: v for v in judge_versions(store, always) if v.name == rubric}
    compared = [fingerprint or next(iter(versions), ""), *filter(None, [baseline])]
    if not set(compared) <= versions.keys():
        return None
    judge = versions[compared[0]]
    rows = store.query(
        f"""SELECT [{", ".join(f"toString({SLICES[name]})" for name in by)}] AS slice, votes, judged
        FROM {scope.rows("agent_runs", "started_at")} AS r JOIN (
            SELECT tenant_hash, run_id,
                groupArrayIf(toString(label), source = 'human' AND scorer != 'user' AND label != ''
                    AND version IN ('', {{version:String}})) AS votes,
                groupArrayIf([scorer, toString(label)], source = 'judge') AS judged
            FROM {always.rows("scores")} WHERE name = {{rubric:String}}
            GROUP BY tenant_hash, run_id
        ) AS s USING (tenant_hash, run_id)""",
        scope.parameters | {"rubric": rubric, "version": judge.version},
    )
    items, disputed = [], 0
    for row in rows:
        given = dict(row["judged"])
        if given.keys() >= set(compared):
            human = _majority(row["votes"])
            disputed += human is None and bool(row["votes"])
            parts = zip(by, row["slice"], strict=True)
            key = tuple(tenants[value] if name == "tenant" else value for name, value in parts)
            items.append(Item(key, human, *(canonical(given[v]) or None for v in compared)))
    return JudgeAgreement(**dict(calibrate(items, by, bool(baseline))), judge=judge, disputed=disputed)


def _majority(votes: list[str]) -> str | None:
    top = Counter(map(canonical, votes)).most_common(2)
    return top[0][0] if top and (len(top) == 1 or top[0][1] > top[1][1]) else None
