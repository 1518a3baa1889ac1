"""A repeatable sample of runs for review, and the causes that reviewers gave."""

from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel

from hushtrace.queries.results import Run
from hushtrace.queries.scope import Scope
from hushtrace.queries.search import Outcome, judged, lineage
from hushtrace.sinks.store import Store
from hushtrace.sinks.tenants import TenantNames

Cause = Literal["context", "tool", "model"]


class Sampled(Run):
    outcome: Outcome
    cause: Cause | None


class Sample(BaseModel):
    seed: int
    runs: list[Sampled]
    causes: dict[Cause, int]
    """How many runs of the scope, sampled or not, were given each cause."""


def sample(
    store: Store, scope: Scope, tenants: TenantNames, seed: int, failed: int, successful: int
) -> Sample:
    """Each run's place in the draw follows from its id and the seed, so more runs never reshuffle it."""
    causes = f"""(SELECT tenant_hash, run_id, label FROM {scope.rows("scores")}
        WHERE source = 'human' AND name = 'cause' AND scorer != 'user')"""
    rows = store.query(
        f"""{lineage(scope)}
        SELECT * FROM (
            SELECT *, row_number() OVER (
                PARTITION BY outcome ORDER BY sipHash64({{seed:UInt64}}, run_id), tenant_hash
            ) AS place FROM {judged(scope)}
        ) AS r LEFT JOIN {causes} AS c USING (tenant_hash, run_id)
        WHERE place <= if(outcome = 'failed', {{failed:UInt32}}, {{successful:UInt32}})
        ORDER BY outcome, place""",
        scope.parameters | {"seed": seed, "failed": failed, "successful": successful},
    )
    tally = store.query(
        f"""SELECT label, count() AS runs FROM {causes} WHERE (tenant_hash, run_id) IN (
            SELECT tenant_hash, run_id FROM {scope.rows("agent_runs", "started_at")}) GROUP BY label""",
        scope.parameters,
    )
    for row in rows:
        row.update(tenant=tenants[row["tenant_hash"]], cause=row["label"] or None)
    return Sample(
        seed=seed,
        runs=[Sampled(**row) for row in rows],
        causes=dict.fromkeys(get_args(Cause), 0) | {row["label"]: row["runs"] for row in tally},
    )


def give_cause(store: Store, run: Run, cause: Cause) -> None:
    """Store a human score, which replaces the run's earlier cause."""
    score = {"source": "human", "name": "cause", "time": datetime.now(UTC), "label": cause}
    store.insert_rows("score_rows", [{"tenant_hash": run.tenant_hash, "run_id": run.run_id} | score])
