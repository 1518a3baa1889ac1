import csv
import io
import json

from tests.services.cli import Cli
from tests.services.server import Server

NAMES = {"=1+1": "'=1+1", "007": "'007", "1" * 20: "'" + "1" * 20, "客服": "客服", "MARCH1": "'MARCH1"}


def test_costs_open_safely_in_a_spreadsheet_and_bill_each_tenant_alone(tmp_path):
    card = tmp_path / "card.toml"
    card.write_text("rate = [{tenant = 'acme', markup_percent = 50}, {tenant = 'globex', per_run = 7}]")
    call = {"event": "model_call_completed", "model": "m", "usage": {"reported_cost_usd": "2"}}
    events = "\n".join(json.dumps(call | {"run_id": f"r{n}", "profile": p}) for n, p in enumerate(NAMES))
    with Server(tmp_path, rate_card=card) as server:
        for tenant in ("acme", "globex"):
            server.http.post("/v1/events", content=events, headers={"X-Hushtrace-Tenant": tenant})
        cli = Cli(server.env | {"HUSHTRACE_TOKEN": server.token("viewer", tenant="acme")["token"]})
        page = cli("costs", "--by", "profile", "--csv").stdout
        assert "$15.00" in cli("costs").stdout
        assert "another tenant" in cli("costs", "--tenant", "globex").stderr
        assert server.get("costs")[0]["billed_usd"] == "50"
    assert page[0] == "\ufeff"
    rows = list(csv.DictReader(io.StringIO(page[1:])))
    assert {row["profile"] for row in rows} == set(NAMES.values())
    assert {(row["cost_usd"], row["billed_usd"], row["cache_hit_rate"]) for row in rows} == {("2", "3", "")}


def test_the_lower_bound_is_explained_only_where_one_shows(server, cli):
    def page_after(**usage):
        call = {"event": "model_call_completed", "run_id": "r", "model": "own-model", "usage": usage}
        server.http.post("/v1/events", content=json.dumps(call)).raise_for_status()
        return cli("costs").stdout

    unpriced = page_after(input_tokens=5, output_tokens=5)
    assert "unknown" in unpriced
    assert "≥" not in unpriced
    assert "≥ marks a lower bound" in page_after(input_tokens=5, output_tokens=5, reported_cost_usd="2")


def test_costs_health_and_search_agree_on_which_runs_are_top_level(server):
    parents = {"top": None, "child": "top", "orphan": "absent", "own-parent": "own-parent"}
    events = (
        json.dumps({"event": "run_started", "run_id": r, "parent_run_id": p}) for r, p in parents.items()
    )
    sent = server.http.post("/v1/events", content="\n".join(events), headers={"X-Hushtrace-Tenant": "kin"})
    sent.raise_for_status()
    listed = server.get("runs", tenant="kin", top_level=True)
    assert {run["run_id"] for run in listed} == parents.keys() - {"child"}
    assert server.get("costs", tenant="kin")[0]["runs"] == server.get("health", tenant="kin")[0]["runs"] == 3
