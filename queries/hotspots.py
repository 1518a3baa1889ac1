"""What failed runs have in common, ranked by how much more common it is in them than in successful runs."""

from collections.abc import Mapping, Sequence
from math import hypot, sqrt

from pydantic import BaseModel

from hushtrace.queries.scope import QueryError, Scope
from hushtrace.queries.search import judged, lineage, spans
from hushtrace.sinks.store import Store

DIMENSIONS = ("tool", "step", "empty", "error", "profile", "tenant", "release")
_Z = 1.96


class Hotspot(BaseModel):
    dimension: str
    value: str
    label: str
    runs: int
    failed: int
    failure_rate: float
    share_of_failed: float | None
    share_of_successful: float | None
    excess: float
    """The lower end of a 95% interval for the first share minus the second. Above 0, chance is unlikely."""
    filter: dict[str, str | bool]
    """The parameters of `runs` that list the failed runs of this row."""


class Hotspots(BaseModel):
    failed: int
    successful: int
    hotspots: list[Hotspot]


def hotspots(
    store: Store, scope: Scope, tenants: Mapping[str, str], by: Sequence[str], limit: int
) -> Hotspots:
    """Top-level runs are counted, once a row, with all that their sub-agents did."""
    if not {*by} <= {*DIMENSIONS}:
        raise QueryError(f"Hot spots go by {', '.join(DIMENSIONS)}")
    rows = store.query(
        f"""{lineage(scope)}
        SELECT trait.1 AS dimension, trait.2 AS value, trait.3 AS label,
            countIf(outcome = 'failed') AS failed, countIf(outcome = 'successful') AS successful
        FROM (
            SELECT outcome, arrayJoin(arrayConcat(traits, [
                ('all', 'all', ''), ('profile', profile, ''), ('release', release, ''),
                ('tenant', r.tenant_hash, '')
            ])) AS trait
            FROM {judged(scope)} AS r LEFT JOIN (
                SELECT l.tenant AS tenant, l.root AS root, groupUniqArrayArray([
                    ('tool', tool, ''), ('step', step, ''), ('step', step, label), ('empty', empty, ''),
                    ('error', error, '')
                ]) AS traits
                FROM {spans(scope)} AS s
                JOIN lineage AS l ON s.tenant_hash = l.tenant AND s.run_id = l.member
                GROUP BY tenant, root
            ) AS t ON r.tenant_hash = t.tenant AND r.run_id = t.root
        )
        WHERE value != '' GROUP BY dimension, value, label""",
        scope.parameters,
    )
    total = next((row for row in rows if row["dimension"] == "all"), {"failed": 0, "successful": 0})
    failed, successful = total["failed"], total["successful"]
    rows = [row for row in rows if row["dimension"] in (by or DIMENSIONS)]
    for row in rows:
        row["excess"] = excess(row["failed"], failed, row["successful"], successful)
        if row["dimension"] == "tenant":
            row["value"] = tenants.get(row["value"]) or row["value"]
    rows.sort(key=lambda r: (-r["excess"], DIMENSIONS.index(r["dimension"]), r["value"], r["label"]))
    ranked = [
        Hotspot(
            **row,
            runs=(runs := row["failed"] + row["successful"]),
            failure_rate=row["failed"] / runs,
            share_of_failed=row["failed"] / failed if failed else None,
            share_of_successful=row["successful"] / successful if successful else None,
            filter={row["dimension"]: row["value"]}
            | ({"label": row["label"]} if row["label"] else {})
            | {"outcome": "failed", "top_level": True},
        )
        for row in rows[:limit]
    ]
    return Hotspots(failed=failed, successful=successful, hotspots=ranked)


def excess(hits: int, of: int, other_hits: int, other_of: int) -> float:
    """Newcombe's lower bound for the difference of two shares, which holds for small counts too."""
    share, low, _ = _wilson(hits, of)
    other, _, high = _wilson(other_hits, other_of)
    return share - other - hypot(share - low, high - other)


def _wilson(hits: int, of: int) -> tuple[float, float, float]:
    if not of:
        return 0, 0, 1
    middle, half = hits + _Z**2 / 2, _Z * sqrt(hits * (of - hits) / of + _Z**2 / 4)
    return hits / of, (middle - half) / (of + _Z**2), (middle + half) / (of + _Z**2)
