"""Stored prices: what sets them, what leaves them alone, and how repricing changes them."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from hushtrace.processors.ledger import Selection
from hushtrace.processors.pipeline import Pipeline
from hushtrace.sinks.columns import MONEY

MODEL = '[[models]]\nname = "house"\nprices = {{ input_mtok = {}, output_mtok = 0 }}\n'
TOOL = '[[tools]]\nname = "search"\nper_call = 0.01\n'


@pytest.fixture
def priced(harness, tmp_path):
    """A new pipeline on the same store, with these entries in its price file."""

    def priced(entries):
        (tmp_path / "prices.toml").write_text(f'version = "v"\n{entries}')
        return Pipeline(
            harness.store, harness.settings.model_copy(update={"prices": tmp_path / "prices.toml"})
        )

    return priced


def call(span, day=1, **fields):
    event = {"event": "model_call_completed", "run_id": "r", "time": f"2026-01-0{day}T00:00:00Z"}
    usage = {"input_tokens": 10**6, "output_tokens": 1}
    return event | {"span_id": span, "model": "house", "usage": usage} | fields


def tool(span, **fields):
    event = {"event": "tool_call_completed", "run_id": "r", "time": "2026-01-01T00:00:00Z"}
    return event | {"span_id": span, "tool": "search"} | fields


def costs(harness):
    """Each span's cost, after checking that the summaries agree with the ledger."""
    found = {row["span_id"]: row["cost_usd"] for row in harness.query("SELECT * FROM cost_ledger")}
    assert harness.one("SELECT sum(cost_usd) AS c FROM agent_runs")["c"] == sum(filter(None, found.values()))
    return found


def test_only_an_outright_refusal_is_a_known_zero(harness):
    free, unknown = (
        ("RateLimitError", "429", "ThrottlingException"),
        ("APITimeoutError", "ValidationError", "500"),
    )
    harness.send(*(call(code, usage=None, error_code=code) for code in free + unknown))

    assert costs(harness) == dict.fromkeys(free, 0) | dict.fromkeys(unknown)
    assert harness.one("SELECT calls_without_usage AS n FROM agent_runs") == {"n": 3}


def test_a_row_keeps_its_source_units_tier_and_currency(harness, priced):
    rate = '[[exchange_rates]]\ncurrency = "CNY"\nfrom = 2026-01-01\nper_usd = 8\n'
    harness.pipeline = priced(f'{MODEL.format(4)}currency = "CNY"\n{rate}')
    usage = {"input_tokens": 10**6, "units": {"web_searches": 2}, "service_tier": "default"}
    harness.send(call("a", usage=usage))

    columns = "cost_usd, source, units, service_tier, original_currency, original_amount"
    row = harness.one(f"SELECT {columns} FROM cost_ledger")
    assert list(row.values()) == [Decimal("0.5"), "file", [("web_searches", 2)], "default", "CNY", 4]


def test_a_priced_tool_is_charged_for_each_attempt_that_ran(harness, priced):
    harness.pipeline = priced(TOOL)
    harness.send(*(tool(span, event="tool_call_requested") for span in ("ok", "denied", "lost")))
    harness.send(
        tool("ok"),
        tool("failed", error_code="boom"),
        tool("denied", event="policy_decision", policy="deny"),
        tool("other", tool="free"),
    )

    assert costs(harness) == {"ok": Decimal("0.01"), "failed": Decimal("0.01"), "lost": None}


def test_a_new_file_neither_changes_adds_nor_withdraws_old_charges(harness, priced):
    harness.send(call("a"), tool("s"))
    harness.pipeline = priced(MODEL.format(1) + TOOL)
    harness.send(call("a"), tool("s"), call("b"), tool("t"))
    harness.pipeline = priced(MODEL.format(2))
    harness.send(call("c"), tool("t"), tool("u"))

    assert costs(harness) == {"a": None, "b": 1, "t": Decimal("0.01"), "c": 2}


def test_repricing_changes_what_was_selected_and_lasts(harness, priced):
    harness.pipeline = priced(MODEL.format(1))
    events = [
        call("a"),
        call("b", 3, response_id="msg_0123456789abcdef"),
        call("paid", 3, usage={"reported_cost_usd": 9}),
    ]
    harness.send(*events)
    server, selection = priced(MODEL.format(5)), Selection("house", since=1767312000 * 10**6)

    planned = server.reprice(None, selection, dry_run=True)
    assert server.reprice("h:another", selection).rows == 0
    assert costs(harness) == {"a": 1, "b": 1, "paid": 9}
    assert server.reprice(None, selection) == planned
    assert (planned.changed_rows, planned.cost_usd_before, planned.cost_usd_after) == (1, 10, 14)
    assert costs(harness) == {"a": 1, "b": 5, "paid": 9}

    harness.send(*events, call("c"))
    assert costs(harness) == {"a": 1, "b": 5, "paid": 9, "c": 1}


def test_repricing_adds_and_withdraws_tool_charges_for_good(harness, priced):
    harness.send(tool("old"))
    priced(TOOL).reprice(None, Selection())
    harness.send(tool("old"), tool("free"))
    harness.pipeline = priced(TOOL)
    harness.send(tool("new"))
    assert costs(harness) == dict.fromkeys(("old", "new"), Decimal("0.01"))

    priced("").reprice(None, Selection())
    harness.send(tool("new"), tool("last"))
    assert costs(harness) == {"last": Decimal("0.01")}


def test_a_worker_in_the_middle_of_a_batch_does_not_undo_repricing(harness, priced, monkeypatch):
    harness.pipeline = priced(MODEL.format(1))
    harness.send(call("a"))
    insert = harness.store.insert

    def interrupted(table, rows):
        monkeypatch.undo()
        priced(MODEL.format(5)).reprice(None, Selection())
        insert(table, rows)

    monkeypatch.setattr(harness.store, "insert", interrupted)
    harness.send(call("b"))

    assert costs(harness) == {"a": 5, "b": 1}


def test_totals_are_exact_over_a_million_rows(harness):
    rng, count = random.Random(2), 10**6
    amounts = [rng.randrange(10**19) for _ in range(9973)]
    column = pa.array([Decimal(amount).scaleb(-18) for amount in amounts], MONEY)
    rows = {
        "key": pa.array(range(count)).cast(pa.string()),
        "kind": pa.repeat("model", count),
        "amount": column.take([row % len(amounts) for row in range(count)]),
    }
    harness.store.insert("ledger_rows", pa.table(rows))

    expected = Decimal(sum(amounts[row % len(amounts)] for row in range(count))).scaleb(-18)
    total = harness.one("SELECT count() AS n, sum(cost_usd) AS cost FROM cost_ledger")
    assert total == {"n": count, "cost": expected}
