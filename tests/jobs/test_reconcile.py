"""A month of traffic through the SDK and a real server, against bills worked out from published rates."""

import json
import random
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from hushtrace.producers import Producer
from tests.jobs.reports import DAY, JUNE, anthropic_page, cost, openai_page
from tests.services.cli import Cli
from tests.services.server import Server

GPT, MINI, CLAUDE = "gpt-4o-2024-08-06", "gpt-4o-mini-2024-07-18", "claude-sonnet-4-20250514"
RATES = {GPT: ("2.5", "10"), MINI: ("0.15", "0.6"), CLAUDE: ("3", "15")}
MISSING_DAY, STREAM_DAYS, MARKUP = 11, (4, 20), Decimal("1.2")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


def record(producer, at, model, usage, provider=None):
    provider = provider or ("anthropic" if model == CLAUDE else "openai")
    with producer.run("month", at=at) as run, run.model(model, provider=provider, at=at) as call:
        if usage:
            call.usage(**usage)


@pytest.fixture(scope="module")
def month(server):
    """What the providers saw of each day and model, and the dollars of each planted difference."""
    chance, seen, planted = random.Random(5), defaultdict(Counter), Counter()
    producer = Producer(url=server.url, token=server.settings.token, key=server.settings.key)
    for day, model, n in ((d, m, n) for d in range(30) for m in RATES for n in range(6)):
        usage = {"input_tokens": chance.randint(20_000, 90_000), "output_tokens": chance.randint(500, 4000)}
        listed = (
            sum(Decimal(r) * count for r, count in zip(RATES[model], usage.values(), strict=True)) / 10**6
        )
        billed = listed * MARKUP if model == CLAUDE else listed
        seen[day, model].update(usage | {"num_model_requests": 1, "dollars": billed})
        at = JUNE + DAY * (day + n / 5.001)
        if day == MISSING_DAY:
            planted["never_recorded"] += billed
        elif day in STREAM_DAYS and model == GPT and n < 2:
            planted["calls_without_usage"] += billed
            record(producer, at, model, None)
        else:
            planted["rate_differs"] += billed - listed
            record(producer, at, model, usage)
    record(producer, JUNE - DAY, GPT, usage)
    record(producer, JUNE, GPT, usage, provider="azure")
    assert producer.flush(timeout=60)
    producer.close()
    return seen, planted


def write(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def costs(month, tmp_path):
    seen, _ = month
    openai = {d: [cost(f"{m}, input", seen[d, m]["dollars"]) for m in (GPT, MINI)] for d in range(30)}
    cents = {d: [{"amount": str(seen[d, CLAUDE]["dollars"] * 100), "model": CLAUDE}] for d in range(30)}
    return write(tmp_path / "o.json", openai_page(openai)), write(tmp_path / "a.json", anthropic_page(cents))


def check(done, month):
    seen, planted = month
    assert done.returncode == 3, done.stderr
    result = json.loads(done.stdout)
    assert Decimal(result["totals"]["billed"]) == sum(day["dollars"] for day in seen.values())
    assert Decimal(result["totals"]["difference"]) == planted.total()
    assert {cause: Decimal(amount) for cause, amount in result["totals"]["causes"].items()} == planted
    assert len(result["rows"]) == len(seen)
    return {cause["evidence"] for row in result["rows"] for cause in row["causes"]}


def test_a_month_reconciles_exactly_with_each_difference_named(server, month, costs, tmp_path):
    cli, (seen, _) = Cli(server.env), month
    ledger = server.sql("SELECT * FROM cost_ledger ORDER BY key")
    assert check(cli("reconcile", *costs, "--json"), month) == {"shown", "likely"}

    openai = {d: [{**seen[d, m], "dollars": None, "model": m} for m in (GPT, MINI)] for d in range(30)}
    sheet = "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_output_tokens\n" + "".join(
        f"2025-06-{d + 1:02},{CLAUDE},{seen[d, CLAUDE]['input_tokens']},{seen[d, CLAUDE]['output_tokens']}\n"
        for d in range(30)
    )
    usage = write(tmp_path / "u.json", openai_page(openai)), write(tmp_path / "u.csv", sheet)
    assert check(cli("reconcile", *usage, "--json"), month) == {"shown"}

    stored = server.sql("SELECT * FROM reconciliation_days FINAL ORDER BY ALL")
    copy = write(tmp_path / "copy.json", costs[0].read_text())
    check(cli("reconcile", *costs, copy, *usage, "--json"), month)
    assert server.sql("SELECT * FROM reconciliation_days FINAL ORDER BY ALL") == stored
    assert server.sql("SELECT * FROM cost_ledger ORDER BY key") == ledger
    assert "reconcile" in {entry["action"] for entry in server.get("audit")}


def test_a_corrected_export_replaces_its_days(server, tmp_path):
    cli, path = Cli(server.env), tmp_path / "sheet.csv"
    first = cli("reconcile", write(path, "date,model,amount\n2024-03-01,o1,5\n2024-03-01,gpt-4,1\n"))
    assert first.returncode == 3
    assert "never recorded $5.00" in first.stdout
    second = cli("reconcile", write(path, "date,model,amount\n2024-03-01,o1,2\n"), "--tolerance", "2")
    assert second.returncode == 0
    [row] = server.sql("SELECT model, billed FROM reconciliation WHERE day = '2024-03-01'")
    assert (row["model"], Decimal(row["billed"])) == ("o1", 2)


def test_a_bad_file_has_its_own_exit_status(server, tmp_path):
    done = Cli(server.env)("reconcile", write(tmp_path / "bad.csv", "date,model,amount\nsoon,o1,5\n"))
    assert done.returncode == 1
    assert "bad.csv: line 2: 'soon' is not a date" in done.stderr


def test_a_report_larger_than_one_request_is_sent_in_parts(server, tmp_path):
    rows = (f"{JUNE - DAY * (900 + d):%Y-%m-%d},private-{m},1\n" for d in range(200) for m in range(30))
    sheet = write(tmp_path / "long.csv", "date,model,amount\n" + "".join(rows))
    assert Cli(server.env).json("reconcile", sheet)["totals"]["billed"] == "6000"
