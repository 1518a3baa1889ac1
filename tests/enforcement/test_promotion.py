"""Review, report and promotion, through a real server."""

import json

import pytest

from hushtrace.producers import CheckFailed, LoopDetected, Producer
from hushtrace.rules.intervals import wilson
from hushtrace.schemas.settings import Settings
from tests.server.calls import bearer, event, lines, send, unique
from tests.services.cli import Cli
from tests.services.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = {"promotion_reviews": 4, "promotion_false_alarms": 0.25}
    with Server(tmp_path_factory.mktemp("server"), **settings) as server:
        yield server


@pytest.fixture
def producer(server):
    with Producer(server.settings) as producer:
        yield producer


def loops(producer, tenant, profile="support", **options):
    """Whether a looping run was stopped."""
    try:
        with producer.run(profile, tenant=tenant, **options) as run:
            for _ in range(12):
                with run.tool("search", {"q": 1}) as call:
                    call.result("same")
    except LoopDetected:
        return True
    finally:
        assert producer.flush(30)
    return False


def review(server, finding, verdict, headers=None):
    url = f"/api/v1/findings/{finding['id']}/review"
    server.http.post(url, json={"verdict": verdict}, headers=headers).raise_for_status()


def change(server, verb, headers=None, **given):
    body = {"rule": "loop", "profile": "support"} | given
    return server.http.post(f"/api/v1/rules/{verb}", json=body, headers=headers)


def test_intervals_match_published_values_and_the_defaults_hold():
    # Newcombe (1998), Statistics in Medicine 17, table II.
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=5e-5)
    assert wilson(0, 0) == (0, 1)
    assert (Settings().promotion_reviews, Settings().promotion_false_alarms) == (100, 0.05)


def test_a_rule_earns_enforcement_by_review_and_loses_it_by_demotion(server, producer):
    tenant = unique("acme")
    assert not any(loops(producer, tenant) for _ in range(4))
    with producer.run("support", tenant=tenant):
        pass
    assert producer.flush(30)
    [row] = server.get("rules/report", tenant=tenant)
    assert (row["runs"], row["firing_rate"], row["false_alarm_rate"]) == (5, 0.8, None)

    last, *others = server.get("findings", tenant=tenant, rule="loop")
    for finding in others:
        review(server, finding, "right")
    assert server.get("findings", tenant=tenant, unreviewed=True) == [last]
    assert server.get("findings", tenant=tenant, rule="other") == []
    assert "this profile has 3" in change(server, "promote", tenant=tenant).text
    review(server, last, "wrong", bearer(server.token("reviewer", tenant=tenant)))
    assert "1 of 4 reviewed findings are false" in change(server, "promote", tenant=tenant).text
    assert "25.0% (4.6% to 69.9%)" in Cli(server.env).out("rule", "report", "--tenant", tenant)
    Cli(server.env).out("review", last["id"], "right")
    assert change(server, "promote", tenant=tenant, profile="billing").status_code == 409
    made = Cli(server.env).out(
        "rule", "promote", "loop", "--profile", "support", "--tenant", tenant, "--json"
    )
    assert not json.loads(made)["overridden"]

    assert producer.refresh_rules()
    assert loops(producer, tenant, run_id="stopped")
    assert not loops(producer, tenant, "billing")
    assert not loops(producer, unique("other"))
    run = server.get("runs/stopped", tenant=tenant)
    assert run["status"] == "limit"
    assert [(f["rule"], f["mode"], f["evidence"]["period"]) for f in run["findings"]] == [
        ("loop", "enforce", 1)
    ]

    Cli(server.env).out("rule", "demote", "loop", "--profile", "support", "--tenant", tenant)
    assert producer.refresh_rules()
    assert not loops(producer, tenant)
    actions = [entry["action"] for entry in server.get("audit", tenant=tenant)]
    assert [actions.count(a) for a in ("finding.review", "rule.promote", "rule.demote")] == [5, 1, 1]


def test_a_bound_admin_changes_only_its_tenant_and_an_override_is_audited(server, producer):
    ours, theirs, profile = unique("ours"), unique("theirs"), "triage"
    admin = bearer(server.token("admin", tenant=ours))

    def stopped():
        assert producer.refresh_rules()
        return loops(producer, ours, profile), loops(producer, theirs, profile)

    assert change(server, "promote", admin, profile=profile, override=" ").status_code == 422
    assert change(server, "promote", admin, profile=profile, override="incident").json()["overridden"]
    assert server.get("audit", tenant=ours)[0]["detail"]["override"] == "incident"
    assert stopped() == (True, False)
    change(server, "promote", profile=profile, override="everyone").raise_for_status()
    change(server, "demote", admin, profile=profile).raise_for_status()
    assert stopped() == (False, True)


def test_a_promoted_check_raises_in_a_running_agent_and_is_one_finding(server, producer):
    tenant = unique("acme")
    for rule in ("budget", "grounded"):
        refused = change(server, "promote", tenant=tenant, rule=rule, override="now")
        assert "Only a rule that the agent can enforce" in refused.text
    with pytest.raises(CheckFailed), producer.run("support", tenant=tenant) as run:
        run.check("grounded", False)
        assert producer.flush(30)
        change(server, "promote", tenant=tenant, rule="grounded", override="now").raise_for_status()
        assert producer.refresh_rules()
        run.check("grounded", False)
    assert producer.flush(30)
    assert [f["mode"] for f in server.get("findings", tenant=tenant, rule="grounded")] == [
        "enforce",
        "observe",
    ]


def test_a_tool_declared_as_polling_on_the_server_is_not_stopped(server, producer):
    tenant = unique("acme")
    server.http.post(
        "/api/v1/tools", json={"tool": "search", "tenant": tenant, "polling": True}
    ).raise_for_status()
    change(server, "promote", tenant=tenant, override="now").raise_for_status()
    assert producer.refresh_rules()
    assert not loops(producer, tenant)
    assert loops(producer, unique("other"), enforce=["loop"])


def test_a_withdrawn_finding_takes_its_review_with_it(server):
    tenant, same = unique("acme"), {"argument_digest": "sha256:aa", "tool": "search"}
    send(
        server,
        lines(*(event("r", step=n * 10, result_digest="sha256:bb", **same) for n in range(1, 5))),
        tenant,
    )
    [finding] = server.get("findings", tenant=tenant)
    review(server, finding, "wrong")
    assert server.get("findings", tenant=tenant) == [finding | {"review": "wrong"}]
    progress = (event("r", step=n, result_digest=f"sha256:{n}", **same) for n in range(11, 40) if n % 10)
    send(server, lines(*progress), tenant).raise_for_status()

    [row] = server.get("rules/report", tenant=tenant)
    assert (row["findings"], row["reviewed"], row["false_alarm_interval"]) == (0, 0, None)
    assert server.sql(f"SELECT * FROM reviews WHERE finding_id = '{finding['id']}'") == []


def test_a_stop_whose_calls_never_arrived_is_still_a_finding(server):
    tenant = unique("acme")
    send(server, lines({"event": "rule_fired", "run_id": "r", "rule": "loop", "mode": "enforce"}), tenant)
    assert [(f["rule"], f["mode"]) for f in server.get("findings", tenant=tenant)] == [("loop", "enforce")]
