"""How often each rule fires, and how often wrongly: the evidence for enforcing it."""

from typing import Any

from pydantic import BaseModel

from hushtrace.queries.scope import Scope
from hushtrace.rules.intervals import wilson
from hushtrace.sinks.store import Store


class Readiness(BaseModel):
    """One rule on one profile. Intervals are Wilson's, at 95%; a rate of nothing is null."""

    rule: str
    profile: str
    runs: int
    fired_runs: int
    firing_rate: float | None
    firing_interval: tuple[float, float] | None
    findings: int
    reviewed: int
    false_alarms: int
    false_alarm_rate: float | None
    false_alarm_interval: tuple[float, float] | None


def readiness(
    store: Store, scope: Scope, rule: str | None = None, profile: str | None = None
) -> list[Readiness]:
    """Over runs that began in the scope: rules that fired, and `rule` (else `loop`) even if it did not."""
    whole, runs = Scope(scope.tenant_hash), scope.rows("agent_runs", "started_at")
    counted = store.query(
        f"SELECT profile, count() AS runs FROM {runs} WHERE status != 'dropped' GROUP BY profile",
        scope.parameters,
    )
    sizes = {row["profile"]: row["runs"] for row in counted}
    fired = store.query(
        f"""SELECT f.rule AS rule, r.profile AS profile, uniqExact(f.tenant_hash, f.run_id) AS fired_runs,
            count() AS findings, countIf(v.verdict != '') AS reviewed,
            countIf(v.verdict = 'wrong') AS false_alarms
        FROM {runs} AS r
        JOIN {whole.rows("findings")} AS f ON f.tenant_hash = r.tenant_hash AND f.run_id = r.run_id
        LEFT JOIN (SELECT * FROM review_rows FINAL) AS v
            ON v.tenant_hash = f.tenant_hash AND v.finding_id = f.id
        GROUP BY rule, profile""",
        scope.parameters,
    )
    silent = dict.fromkeys(("fired_runs", "findings", "reviewed", "false_alarms"), 0)
    rows: dict[tuple[str, str], dict[str, Any]] = {
        (rule or "loop", name): silent for name in (sizes if profile is None else [profile])
    }
    rows |= {(row.pop("rule"), row.pop("profile")): row for row in fired}
    return [
        _rates(*key, sizes.get(key[1], 0), row)
        for key, row in sorted(rows.items())
        if rule in (None, key[0]) and profile in (None, key[1])
    ]


def _rates(rule: str, profile: str, runs: int, counts: dict[str, Any]) -> Readiness:
    fired, wrong, reviewed = counts["fired_runs"], counts["false_alarms"], counts["reviewed"]
    runs = max(runs, fired)  # A run may have arrived between the two readings.
    return Readiness(
        rule=rule,
        profile=profile,
        runs=runs,
        firing_rate=fired / runs if runs else None,
        firing_interval=wilson(fired, runs) if runs else None,
        false_alarm_rate=wrong / reviewed if reviewed else None,
        false_alarm_interval=wilson(wrong, reviewed) if reviewed else None,
        **counts,
    )


def checks(store: Store, scope: Scope) -> set[str]:
    """The names of the checks that applications in the scope have recorded."""
    sql = f"SELECT DISTINCT rule FROM {scope.rows('event_rows')} WHERE event = 'check_evaluated'"
    return {row["rule"] for row in store.query(sql, scope.parameters)}
