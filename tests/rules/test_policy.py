"""Declared tools, from the API to findings, and what a denial gives away."""

from hushtrace.producers.testing import CapturingProducer
from tests.server.calls import event, lines, send, unique


def declare(server, **terms):
    return server.http.post("/api/v1/tools", json=terms).raise_for_status().json()


def rules_after(server, tenant, *events):
    send(server, lines(*events), tenant).raise_for_status()
    return [finding["rule"] for finding in server.get("findings", tenant=tenant)]


def test_a_tool_declared_as_polling_is_no_loop_for_that_tenant_alone(server):
    ours, theirs = unique("ours"), unique("theirs")
    declaration = declare(server, tool="job.status", tenant=ours, polling=True)
    polls = [event("r", step=n, tool="job.status", argument_digest="sha256:aa") for n in range(1, 7)]

    assert (rules_after(server, ours, *polls), rules_after(server, theirs, *polls)) == ([], ["loop"])
    assert declaration in server.get("tools", tenant=ours)
    assert declaration not in server.get("tools", tenant=theirs)
    assert [entry["action"] for entry in server.get("audit", tenant=ours)].count("tool.declare") == 1


def test_a_missing_decision_is_a_finding_until_it_arrives(server):
    tenant, exempt, tool = unique("ours"), unique("exempt"), unique("refund")
    declare(server, tool=tool, needs_decision=True)
    declare(server, tool=tool, tenant=exempt)
    call = {"run_id": "r", "tool": tool, "call_id": "c"}
    ran, decided = call | {"event": "tool_call_completed"}, call | {"event": "policy_decision"}

    assert rules_after(server, exempt, ran) == []
    assert rules_after(server, tenant, ran, decided | {"policy": "ask"}) == ["no_decision"]
    assert rules_after(server, tenant, decided | {"policy": "allow"}) == []


def test_a_denied_call_tells_nothing_of_whether_its_object_exists():
    def denied(invoices):
        producer = CapturingProducer()
        with producer.run("support", run_id="r") as run, run.tool("invoice.get", arguments=7) as call:
            allowed = invoices.get(7) == "ann"
            call.policy("allow" if allowed else "deny", rule="owner")
            if allowed:
                call.result(invoices[7])
        varying = ("time", "duration_ms", "event_id", "span_id", "parent_span_id", "trace_id")
        return [{name: name in varying or value for name, value in e.items()} for e in producer.events()]

    assert denied({7: "bob"}) == denied({}) != denied({7: "ann"})
    assert "tool_call_completed" not in [e["event"] for e in denied({})]
