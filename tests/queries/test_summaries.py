"""What is counted from a run's summary, and so must not depend on its events being hot."""

from hushtrace.processors.traits import MAX_OF_A_KIND, merged
from hushtrace.queries import RunFilter
from hushtrace.queries.health import health
from hushtrace.queries.hotspots import hotspots
from hushtrace.sinks.tenants import TenantNames


def test_health_hot_spots_and_searches_stand_when_the_events_have_left(tenant):
    below = {"run_id": "helper", "parent_run_id": "r"}
    failed = {"status": "error", "error_code": "timeout"}
    tenant.send(
        ("tool_call_completed", 1, {"span_id": "a", "tool": "search"} | failed),
        ("policy_decision", 2, {"span_id": "b", "tool": "refund", "policy": "deny"} | below),
        ("check_evaluated", 3, {"rule": "prompt_injection", "verdict": "fail"} | below),
        ("run_finished", 4, {"status": "ok"} | below),
        ("run_finished", 5, {"status": "ok"}),
    )
    tenant.store.command("TRUNCATE TABLE event_rows")
    [group] = health(tenant.store, tenant.scope)
    assert (group.runs, group.tool_calls, group.denial_rate, group.injection_rate) == (1, 2, 0.5, 1)
    spots = hotspots(tenant.store, tenant.scope, TenantNames(), ["tool", "error"], 10).hotspots
    assert {spot.value: spot.failed for spot in spots} == {"search": 1, "refund": 1, "timeout": 1}
    for spot in spots:
        found = tenant.queries.runs(tenant.scope, wanted=RunFilter(**spot.filter))
        assert [run.run_id for run in found] == ["r"]


def test_many_traits_of_one_kind_crowd_out_no_other_whatever_their_order():
    steps, tool = [f"step\x1f{number}\x1f" for number in range(2 * MAX_OF_A_KIND)], ["tool\x1fsearch\x1f"]
    kept = merged(merged((), steps), tool)
    assert len(kept) == MAX_OF_A_KIND + 1 and tool[0] in kept
    assert kept == merged(merged((), tool + steps[300:]), steps[:300])
