"""What the run page reads beyond a run's tree: one span's events, and what folding needs."""

from dataclasses import dataclass
from typing import Any

from hushtrace.queries.archived import Views
from hushtrace.queries.results import RunDetail
from hushtrace.queries.scope import Scope
from hushtrace.queries.story import Story
from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.fields import Privacy
from hushtrace.sinks.store import Store

MAX_EVENTS = 50
CONTENT = [name for name, spec in FIELDS.items() if spec.privacy == Privacy.CONTENT]
_FACTS = """event, time, span_id, attempt, status, error_code, policy, rule, rule_version, reason,
    verdict, mode, tool_version, provider, temperature, response_id, stop_reason, argument_digest,
    result_digest, result_class, result_count, label, resources, claims, media, attributes, state_version,
    dropped_fields, dropped_events, cache_read_tokens, cache_write_tokens, reasoning_tokens, service_tier"""
_NOTES = "event IN ('check_evaluated', 'rule_fired', 'state_updated', 'events_dropped')"


@dataclass(frozen=True)
class SpanKey:
    tenant_hash: str
    run_id: str
    kind: str
    span_id: str
    call_id: str = ""


def story(store: Store, run: RunDetail) -> Story:
    """Reads more only for a run with a loop, or with a call that was recorded twice."""
    scope, responses, loop_ends = Scope(run.tenant_hash), {}, {}
    if any(span.duplicate for span in run.spans):
        ids = list({span.run_id for span in run.spans})
        events = Views(store, scope, [(run.tenant_hash, id) for id in ids]).rows("agent_events")
        sql = f"""SELECT run_id, if(span_id = '', event_id, span_id) AS span, response_id FROM {events}
            WHERE run_id IN {{ids:Array(String)}} AND response_id != ''"""
        rows = store.query(sql, scope.parameters | {"ids": ids})
        responses = {(row["run_id"], row["span"]): row["response_id"] for row in rows}
    if ids := [finding.run_id for finding in run.findings if finding.rule == "loop"]:
        sql = f"""SELECT run_id, time, fromUnixTimestamp64Micro(wasted_until, 'UTC') AS until
            FROM {scope.rows("finding_rows FINAL")}
            WHERE run_id IN {{ids:Array(String)}} AND rule = 'loop' AND wasted_until != 0 AND NOT deleted"""
        rows = store.query(sql, scope.parameters | {"ids": list(set(ids))})
        loop_ends = {(row["run_id"], row["time"]): row["until"] for row in rows}
    return Story(run, responses, loop_ends)


def span_events(store: Store, span: SpanKey, excerpts: bool = False) -> list[dict[str, Any]]:
    """The span's events and the checks made in it, in order. `has_content` tells of what is held back.

    With `excerpts`, the caller checks the role and audits. Models' reasoning is never among them.
    """
    scope = Scope(span.tenant_hash)
    events = Views(store, scope, [(span.tenant_hash, span.run_id)]).rows("agent_events")
    own = "1" if span.kind == "run" else "if(span_id = '', event_id, span_id) = {span:String}"
    rows = store.query(
        f"""SELECT {", ".join([_FACTS, *(CONTENT if excerpts else ())])}, fixture != '' AS sealed,
            sealed OR concat({", ".join(CONTENT)}) != '' AS has_content
        FROM {events} WHERE run_id = {{run:String}} AND (
            startsWith(event, {{kind:String}}) AND {own}
            OR {{kind:String}} = 'tool' AND event IN ('tool_call_requested', 'policy_decision')
                AND ({own} OR call_id = nullIf({{call:String}}, '')
                    AND (span_id = '' OR event = 'policy_decision'))
            OR {_NOTES} AND if(span_id = '', parent_span_id, span_id) IN (
                {{span:String}}, if({{kind:String}} = 'run', '', {{span:String}})
            )
        ) ORDER BY {_NOTES}, span_id != {{span:String}}, time, event_id LIMIT {MAX_EVENTS}""",
        scope.parameters
        | {"run": span.run_id, "kind": span.kind, "span": span.span_id, "call": span.call_id},
    )
    if span.kind == "tool":
        rows = _own(rows, span.span_id)
    return [{name: value for name, value in row.items() if value not in (None, "", [])} for row in rows]


def _own(rows: list[dict[str, Any]], span_id: str) -> list[dict[str, Any]]:
    """Of other spans' decisions on this call, a retry that has none of its own keeps the last before it."""
    others = [r for r in rows if r["event"] == "policy_decision" and r["span_id"] not in ("", span_id)]
    own = [row for row in rows if row not in others]
    if not own or (own[0]["attempt"] or 1) == 1 or any(row["event"] == "policy_decision" for row in own):
        return own
    return [row for row in others if row["time"] <= own[0]["time"]][-1:] + own
