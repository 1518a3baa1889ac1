from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from hushtrace.queries import QueryError, RunFilter, Scope, cursor

MIDNIGHT = datetime(2026, 6, 2, tzinfo=UTC)


def paid(amount, **fields):
    return {
        "model": "m",
        "usage": {"input_tokens": 10, "output_tokens": 2, "reported_cost_usd": amount},
    } | fields


def shape(detail):
    return [(span.depth, span.kind, span.span_id) for span in detail.spans]


def test_a_tenant_sees_nothing_of_another(tenant, neighbour):
    neighbour.send(("model_call_completed", 0, paid("1", subject_hash="u")))
    queries = tenant.queries
    assert queries.runs(tenant.scope) == queries.runs(tenant.scope, "u") == []
    assert queries.run(tenant.scope, "r") is None
    assert queries.costs(tenant.scope)[0].cost_usd == 0
    assert queries.costs(neighbour.scope)[0].cost_usd == 1


def test_an_id_that_two_tenants_use_needs_the_tenant(tenant, neighbour):
    for each in (tenant, neighbour):
        each.send(("run_started", 0, {"run_id": "shared"}))
    with pytest.raises(QueryError, match="name the tenant"):
        tenant.queries.run(Scope(), "shared")


def test_a_subject_is_found_under_every_spelling_newest_first(tenant):
    spellings = [
        "user-17",
        tenant.key.subject("user-17"),
        tenant.keyring.tenant().subject("user-17"),
        "user-18",
    ]
    tenant.send(
        *(("run_started", n, {"run_id": f"r{n}", "subject_hash": s}) for n, s in enumerate(spellings))
    )
    for scope in (tenant.scope, Scope()):
        assert [run.run_id for run in tenant.queries.runs(scope, "user-17")] == ["r2", "r1", "r0"]


def test_a_run_whose_id_was_stored_as_a_digest_is_found(tenant):
    tenant.send(("run_started", 0, {"run_id": "it's ann@example.com"}))
    assert tenant.queries.run(Scope(), "it's ann@example.com").run_id.startswith("d:")


def test_the_tree_holds_sub_agents_and_gaps_and_adds_up(tenant):
    child = {"run_id": "child", "parent_run_id": "r"}
    tenant.send(
        ("run_started", 0, {"span_id": "root", "parent_span_id": "caller"}),
        ("step_finished", 5, {"span_id": "s", "parent_span_id": "root", "duration_ms": 4000}),
        ("run_started", 2, child | {"span_id": "sub", "parent_span_id": "s"}),
        ("model_call_completed", 3, paid("0.1", span_id="a", parent_span_id="sub", **child)),
        ("model_call_completed", 6, paid("0.2", span_id="b", parent_span_id="lost")),
        ("model_call_completed", 7, {"span_id": "c"}),
    )
    detail = tenant.queries.run(tenant.scope, "r")
    assert shape(detail) == [
        (0, "run", "root"),
        (1, "step", "s"),
        (2, "run", "sub"),
        (3, "model", "a"),
        (1, "gap", "lost"),
        (2, "model", "b"),
        (1, "model", "c"),
    ]
    assert [str(s.cost_usd.normalize()) for s in detail.spans] == [
        "0.3",
        "0.1",
        "0.1",
        "0.1",
        "0.2",
        "0.2",
        "0",
    ]
    assert [span.span_id for span in detail.spans if not span.cost_complete] == ["root", "c"]


def test_parents_that_form_a_ring_or_a_long_chain_lose_no_span(tenant):
    chain = (
        ("step_finished", n, {"span_id": f"s{n}", "parent_span_id": f"s{(n - 1) % 3000}"})
        for n in range(3000)
    )
    tenant.send(*chain, ("run_started", 0, {"parent_run_id": "r"}))
    assert [span.depth for span in tenant.queries.run(tenant.scope, "r").spans] == list(range(3001))


def test_costs_say_what_is_unknown(tenant):
    tenant.send(
        ("model_call_completed", 0, paid("0.000000001")),
        ("model_call_completed", 1, {"model": "silent"}),
        (
            "model_call_completed",
            2,
            {"model": "unheard-of", "usage": {"input_tokens": 5, "output_tokens": 1}},
        ),
    )
    [total] = tenant.queries.costs(tenant.scope)
    assert (total.model_calls, total.calls_without_usage, total.unpriced_calls, total.input_tokens) == (
        3,
        1,
        1,
        15,
    )
    assert total.model_dump(mode="json")["cost_usd"] == "0.000000001"
    assert {
        c.model: (c.usage_complete, c.cost_complete) for c in tenant.queries.costs(tenant.scope, ["model"])
    } == {
        "m": (True, True),
        "silent": (False, False),
        "unheard-of": (True, False),
    }


def test_dropped_usage_makes_totals_incomplete(tenant):
    tenant.send(("events_dropped", 0, {"dropped_events": 3, "dropped_usage": 1}))
    [total] = tenant.queries.costs(tenant.scope)
    assert (total.model_calls, total.calls_without_usage, total.usage_complete) == (0, 0, False)


def test_costs_group_by_facts_of_the_run_and_by_the_day_of_the_call(tenant):
    tenant.send(
        ("run_started", 0, {"release": "1.4"}),
        ("model_call_completed", 59, paid("0.1")),
        ("model_call_completed", 60, paid("0.2")),
    )
    rows = tenant.queries.costs(tenant.scope, ["release", "day"])
    assert [(c.release, c.day, c.cost_usd) for c in rows] == [
        ("1.4", "2026-06-01", Decimal("0.1")),
        ("1.4", "2026-06-02", Decimal("0.2")),
    ]
    assert tenant.queries.costs(replace(tenant.scope, until=MIDNIGHT))[0].cost_usd == Decimal("0.1")
    assert tenant.queries.costs(replace(tenant.scope, since=MIDNIGHT), ["release"])[0].release == "1.4"
    with pytest.raises(QueryError, match="grouped by run"):
        tenant.queries.costs(tenant.scope, ["colour"])


def test_a_loop_is_a_finding_with_its_evidence(tenant):
    same = {"tool": "search", "argument_digest": "sha256:aa", "result_digest": "sha256:bb"}
    tenant.send(*(("tool_call_completed", n, same | {"step": n}) for n in range(8)))
    [finding] = tenant.queries.findings(tenant.scope)
    assert (finding.rule, finding.run_id, finding.evidence["tools"]) == ("loop", "r", ["search"])
    assert tenant.queries.run(tenant.scope, "r").findings == [finding]


def test_pages_list_each_run_once_though_runs_begin_together(tenant):
    tenant.send(*(("run_started", number // 3, {"run_id": f"r{number}"}) for number in range(7)))
    listed, after = [], None
    while page := tenant.queries.runs(tenant.scope, limit=2, after=after):
        listed, after = listed + page, cursor(page[-1])
    assert len(listed) == 7 and listed == tenant.queries.runs(tenant.scope)
    with pytest.raises(QueryError, match="cursor"):
        tenant.queries.runs(tenant.scope, after="yesterday")


def test_one_search_finds_a_run_by_any_of_its_ids(tenant):
    ids = {"request_id": "req-1", "trace_id": "ab" * 16, "conversation_id": "chat-1"}
    ids["subject_hash"] = tenant.key.subject("user-17")
    tenant.send(("run_started", 0, ids), ("run_started", 1, {"run_id": "other"}))
    for id in ("r", "user-17", "AB-" * 16, *ids.values()):
        assert [run.run_id for run in tenant.queries.runs(tenant.scope, wanted=RunFilter(id=id))] == ["r"]
