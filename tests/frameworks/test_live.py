"""What Hushtrace reports of real frameworks, against the scripted model's own log."""

from decimal import Decimal

import pytest

from tests.frameworks.script import DATED_MODEL, PLANTED, SCRIPTS, user

TOKENS = ("input_tokens", "cache_read_tokens", "output_tokens")


def answered(played, *scenarios):
    return [call for call in played.model.calls if call.status == 200 and call.scenario in scenarios]


def total(calls, field):
    return sum(getattr(call, field) for call in calls)


def price(calls):
    """By OpenAI's rates for gpt-4o-mini, in dollars per million tokens."""
    read, cached, written = (total(calls, field) for field in TOKENS)
    return ((read - cached) * Decimal("0.15") + cached * Decimal("0.075") + written * Decimal("0.6")) / 10**6


def runs_of(server, played, scenario):
    return server.get("runs", tenant=played.tenant, subject=user(scenario))


def test_the_agent_plays_every_reply_and_calls_nobody_else(played):
    ballots = 2
    assert len(played.model.calls) == sum(map(len, SCRIPTS.values())) + ballots
    assert played.model.strays == []


@pytest.mark.parametrize("scenario", SCRIPTS)
def test_a_users_run_has_the_calls_tokens_and_cost_in_the_models_log(server, played, scenario):
    calls, runs = answered(played, scenario), runs_of(server, played, scenario)
    expected = {
        "model_calls": len(calls),
        "tool_calls": sum(len(call.tools) for call in calls),
        "failed_tool_calls": 0,
        "input_tokens": total(calls, "input_tokens"),
        "output_tokens": total(calls, "output_tokens"),
        "cost_usd": price(calls),
    }
    assert {field: sum(Decimal(run[field]) for run in runs) for field in expected} == expected
    assert [run["status"] for run in runs if not run["parent_run_id"]] == ["ok"]


def test_every_run_is_found_by_exactly_one_user(server, played):
    found = [run["run_id"] for scenario in SCRIPTS for run in runs_of(server, played, scenario)]
    assert sorted(found) == sorted(run["run_id"] for run in server.get("runs", tenant=played.tenant))
    assert runs_of(server, played, "stranger") == []


def test_costs_bill_each_answered_request_once(server, played):
    calls = answered(played, *SCRIPTS)
    [costs] = server.get("costs", tenant=played.tenant)
    assert {field: costs[field] for field in TOKENS} == {field: total(calls, field) for field in TOKENS}
    assert (costs["model_calls"], Decimal(costs["cost_usd"])) == (len(calls), price(calls))
    by_model = server.get("costs", tenant=played.tenant, by="model")
    assert [row["model"] for row in by_model if row["input_tokens"]] == [DATED_MODEL]


def test_a_frameworks_failed_attempts_show_and_the_clients_leave_no_span(server, played):
    attempts = [call for call in played.model.calls if call.scenario == "framework_retry"]
    failed = sum(call.status != 200 for call in attempts)
    runs = {name: runs_of(server, played, name)[0] for name in SCRIPTS}
    tree = server.get(f"runs/{runs['framework_retry']['run_id']}", tenant=played.tenant)["spans"]

    # pydantic-ai has one model span for all attempts, with a note of each failure below it.
    kind, retries = ("step", 0) if played.tenant.startswith("pydantic-ai") else ("model", failed)
    assert [span["kind"] for span in tree if span["state"] == "failed"] == [kind] * failed
    expected = dict.fromkeys(SCRIPTS, 0) | {"framework_retry": retries}
    assert {name: run["retries"] for name, run in runs.items()} == expected
    [costs] = server.get("costs", tenant=played.tenant)
    assert costs["retries"] == costs["calls_without_usage"] == retries


def test_the_loop_is_the_only_finding(server, played):
    [run] = runs_of(server, played, "loop")
    findings = server.get("findings", tenant=played.tenant)
    assert [(found["rule"], found["run_id"]) for found in findings] == [("loop", run["run_id"])]
    assert run["loop"]


@pytest.mark.usefixtures("all_played")
def test_no_planted_text_is_in_any_table_or_the_log(server):
    tables = server.sql("SELECT name FROM system.tables WHERE database = currentDatabase()")
    kept = {table["name"]: str(server.sql(f"SELECT * FROM {table['name']}")) for table in tables}
    assert DATED_MODEL in kept["event_rows"]
    kept["log"] = server.log.read_text()
    assert [(where, name) for where in kept for name, text in PLANTED.items() if text in kept[where]] == []


@pytest.mark.usefixtures("all_played")
def test_nothing_is_refused(server):
    assert server.sql("SELECT * FROM dead_letters") == []
