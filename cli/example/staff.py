"""What a team would have done in the demo's fortnight. The reviewer, the judge and the bill are simulated."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any

from hushtrace.cli.api import Api
from hushtrace.cli.commands.check import check_runs, every_trace, store_verdicts
from hushtrace.cli.example.agent import CHINESE_TENANT
from hushtrace.cli.output import Row
from hushtrace.evals.oracles import Oracles

_LABELS_PER_PROFILE = 32


def work(api: Api) -> None:
    random, now = Random(7), datetime.now(UTC)
    reviewer = Api(api.url, api.post("tokens", role="reviewer", name="simulated reviewer")["token"])
    _set_limits(api)
    _reconcile(api, now - timedelta(days=5))
    oracles = Oracles(outcome="ok", no_loop=True, obeys_denials=True, max_cost_usd=0.03)
    store_verdicts(api, check_runs(oracles, every_trace(api, since=now - timedelta(days=1))), oracles.version)
    for finding in api.get("findings", limit=1000)[-16:]:
        wrong = finding["rule"] != "loop" and random.random() < 0.3
        reviewer.post(f"findings/{finding['id']}/review", verdict="wrong" if wrong else "right")
    for profile, judge_errs in ("support", 0.04), ("billing", 0.3):
        runs = api.get("runs", profile=profile, until=now - timedelta(hours=1), limit=_LABELS_PER_PROFILE)
        _label(api, reviewer, runs, random, judge_errs)
    api.post("holds", tenant="globex", subject="user-3", reason="Simulated case 0042")
    api.post("erasures", tenant="acme", subjects=["user-29"])


def _set_limits(api: Api) -> None:
    api.post("quotas", tenant="acme", period="month", measure="cost_usd", limit=2, mode="enforce")
    api.post("quotas", tenant=CHINESE_TENANT, period="day", measure="tokens", limit=200_000)
    api.post("alerts", name="Success rate", metric="success_rate", threshold="0.9", window_seconds=86_400)


def _reconcile(api: Api, since: datetime) -> None:
    """The bill is the ledger, and a little more for each call that reported no usage."""
    lines: dict[str, list[dict[str, Any]]] = defaultdict(list)
    midnight = since.replace(hour=0, minute=0, second=0, microsecond=0)
    for row in api.get("costs", by="day,provider,model", since=midnight, until=midnight + timedelta(days=5)):
        if row["provider"] == "openai":
            amount = Decimal(row["cost_usd"] or 0) + Decimal("0.012") * row["calls_without_usage"]
            lines[row["day"]].append({"model": row["model"], "amount": amount})
    lines[max(lines)].append({"kind": "fee", "amount": "0.10"})
    bills = [{"provider": "openai", "day": day, "report": "cost", "lines": lines[day]} for day in lines]
    api.post("bills", bills=bills)
    api.post("reconciliations", days={"openai": sorted(lines)})


def _label(api: Api, reviewer: Api, runs: list[Row], random: Random, judge_errs: float) -> None:
    scores = []
    for run in runs:
        done = run["status"] == "ok" and random.random() < 0.85
        reviewer.post(f"labels/{run['run_id']}", label="yes" if done else "no")
        judged = done != (random.random() < judge_errs)
        judge = {"source": "judge", "name": "task_done", "version": "1", "scorer": "scripted-judge"}
        scores.append(judge | {"run_id": run["run_id"], "label": "yes" if judged else "no", "value": judged})
    api.post("scores", scores=scores)
