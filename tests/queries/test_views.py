import pytest

from hushtrace.producers.origins import OVERFLOW_RUN

CALL = ("state", "attempt_count", "uncertainty_observed")
USAGE = {"input_tokens": 10, "output_tokens": 2}


def test_a_takeover_is_one_call_with_two_attempts(tenant):
    tenant.send(
        ("model_call_started", 0, {"span_id": "a", "call_id": "c", "model": "m"}),
        ("model_call_started", 5, {"span_id": "b", "call_id": "c", "attempt": 2}),
        ("model_call_completed", 7, {"span_id": "b", "call_id": "c", "attempt": 2, "usage": USAGE}),
    )
    assert tenant.view("agent_model_calls", *CALL, "duration_ms", "input_tokens") == [
        ("completed", 2, True, 7000, 10)
    ]


def test_a_first_attempt_after_a_success_is_a_new_call(tenant):
    call = {"call_id": "c", "tool": "t", "duration_ms": 500}
    tenant.send(
        ("tool_call_completed", 1, call | {"span_id": "z", "error_code": "timeout"}),
        ("tool_call_completed", 2, call | {"span_id": "y"}),
        ("tool_call_completed", 3, call | {"span_id": "x", "status": "cancelled"}),
    )
    assert tenant.view("agent_tool_calls", *CALL) == [("completed", 2, False), ("cancelled", 1, False)]
    assert tenant.queries.runs(tenant.scope)[0].tool_calls == 2


def test_a_denied_call_never_ran_and_a_start_without_a_span_is_no_call(tenant):
    tenant.send(
        ("tool_call_requested", 0, {"span_id": "a", "tool": "refund"}),
        ("policy_decision", 1, {"span_id": "a", "tool": "refund", "policy": "deny"}),
        ("tool_call_requested", 2, {"tool": "search"}),
        ("tool_call_completed", 3, {"tool": "search"}),
    )
    assert tenant.view("agent_tool_calls", "tool", *CALL) == [
        ("refund", "denied", 0, False),
        ("search", "completed", 1, False),
    ]


def test_an_open_call_turns_uncertain_when_its_run_ends(tenant):
    tenant.send(("model_call_started", 0, {"span_id": "a"}))
    assert tenant.view("agent_model_calls", "state", "duration_ms", "input_tokens") == [
        ("started", None, None)
    ]
    tenant.send(("run_finished", 1, {}))
    assert tenant.view("agent_model_calls", *CALL) == [("uncertain", 1, True)]


def test_a_response_recorded_twice_shows_once_as_in_the_ledger(tenant):
    tenant.send(
        ("model_call_completed", 1, {"span_id": "a", "response_id": "chatcmpl-0123456789"}),
        ("model_call_completed", 2, {"span_id": "b", "response_id": "chatcmpl-0123456789", "usage": USAGE}),
        ("model_call_completed", 3, {"span_id": "c", "response_id": "7", "usage": {"input_tokens": 1}}),
        ("model_call_completed", 4, {"span_id": "d", "response_id": "7", "usage": {"input_tokens": 2}}),
    )
    assert tenant.view("agent_model_calls", "span_id", "input_tokens") == [("b", 10), ("c", 1), ("d", 2)]
    assert tenant.queries.costs(tenant.scope)[0].model_calls == 3


def test_a_step_joins_its_start_and_its_end(tenant):
    tenant.send(
        ("step_started", 0, {"span_id": "s", "step_type": "route", "name": "triage"}),
        ("step_finished", 2, {"span_id": "s", "label": "billing"}),
    )
    assert tenant.view("agent_steps", "step_type", "name", "label", "duration_ms") == [
        ("route", "triage", "billing", 2000)
    ]


@pytest.mark.parametrize("view", ["agent_spans", "agent_steps", "agent_model_calls", "agent_tool_calls"])
def test_a_filter_on_the_run_reaches_the_primary_key(tenant, view):
    tenant.send(("step_finished", 0, {}))
    where = f"tenant_hash = '{tenant.key.tenant_hash}' AND run_id = 'r'"
    plan = tenant.queries.sql(f"EXPLAIN indexes = 1 SELECT * FROM {view} WHERE {where}")
    conditions = [row["explain"] for row in plan if "Condition:" in row["explain"]]
    assert any("run_id" in line and "tenant_hash" in line for line in conditions)


def test_the_catch_all_for_losses_reads_as_dropped_and_a_run_with_losses_does_not(tenant):
    loss = {"dropped_events": 3}
    tenant.send(("events_dropped", 0, loss | {"run_id": OVERFLOW_RUN}), ("events_dropped", 1, loss))
    assert tenant.view("agent_runs", "run_id", "status") == [(OVERFLOW_RUN, "dropped"), ("r", "running")]


@pytest.mark.parametrize("other", [{"output_tokens": 4}, {"output_tokens": 4, "cache_read_tokens": 1}, {}])
@pytest.mark.parametrize("spans", ["ab", "ba"])
def test_views_and_ledger_believe_the_same_span_of_a_response(tenant, other, spans):
    call = {"response_id": "chatcmpl-0123456789"}
    tenant.send(
        ("model_call_completed", 1, call | {"span_id": spans[0], "usage": USAGE}),
        ("model_call_completed", 2, call | {"span_id": spans[1], "usage": USAGE | other}),
    )
    [charged] = [span for span in tenant.queries.run(tenant.scope, "r").spans[1:] if span.metered]
    assert not charged.duplicate
    assert tenant.view("agent_model_calls", "span_id", "output_tokens") == [
        (charged.span_id, charged.output_tokens)
    ]


def test_a_response_charged_to_another_run_says_so(tenant):
    call = {"span_id": "a", "response_id": "chatcmpl-0123456789", "usage": USAGE}
    tenant.send(*(("model_call_completed", 1, call | {"run_id": run}) for run in "xy"))
    calls = [tenant.queries.run(tenant.scope, run).spans[1] for run in "xy"]
    assert {(call.metered, call.duplicate) for call in calls} == {(True, False), (False, True)}
