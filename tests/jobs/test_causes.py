from datetime import date
from decimal import Decimal

import pytest

from hushtrace.jobs.reconciliation.bills import Bill, Line
from hushtrace.jobs.reconciliation.causes import Recorded
from hushtrace.jobs.reconciliation.compare import LedgerDay, compare

DAY = date(2025, 6, 1)


def result(*lines, dropped=0, tolerance="1%", **gaps):
    """Against a day on which ten priced calls to gpt-4o cost $10."""
    recorded = Recorded(Decimal(10), 10 + sum(gaps.values()), 10, **gaps)
    ledger = {DAY: LedgerDay({("openai", "gpt-4o"): recorded}, dropped)}
    return compare([Bill(provider="openai", day=DAY, report="cost", lines=lines)], ledger, tolerance)


@pytest.mark.parametrize(
    ("billed", "gaps", "expected"),
    [
        ("10.004", {}, {"rounding": "0.004"}),
        ("0", {}, {"not_billed": "-10"}),
        ("12", {"uncertain_calls": 2}, {"uncertain_calls": "2"}),
        ("12", {"unpriced_calls": 2}, {"unpriced_calls": "2"}),
        ("12", {"dropped": 2}, {"dropped_calls": "2"}),
        ("12", {"uncertain_calls": 1, "calls_without_usage": 1}, {"unexplained": "2"}),
        ("500", {"calls_without_usage": 1}, {"unexplained": "490"}),
        ("8", {"calls_without_usage": 1}, {"unexplained": "-2"}),
        ("12", {}, {"unexplained": "2"}),
    ],
)
def test_a_cause_claims_no_more_than_the_evidence(billed, gaps, expected):
    totals = result(Line(model="gpt-4o", amount=billed, rounding="0.005"), **gaps).totals
    assert totals.causes == {cause: Decimal(amount) for cause, amount in expected.items()}


def test_other_currencies_are_never_dollars():
    found = result(Line(model="gpt-4o", amount=10, currency="EUR"))
    assert (found.totals.billed, found.totals.other_currencies) == (0, {"EUR": 10})
    assert not found.within_tolerance


def test_tax_and_credits_are_totalled_but_fail_nothing():
    found = result(Line(amount=10), Line(kind="tax", amount=2), Line(kind="credit", amount=-5))
    assert (found.totals.billed, found.totals.causes) == (7, {"tax": 2, "credit": -5})
    assert found.within_tolerance


def test_opposite_errors_do_not_cancel():
    lines = Line(model="gpt-4o", amount=8), Line(model="o3", amount=2)
    assert not result(*lines).within_tolerance
    assert result(*lines, tolerance="2").within_tolerance


def test_a_steady_rate_and_streams_on_one_day_are_told_apart():
    bills, ledger = [], {}
    for n, (billed, streams) in enumerate([(12, 0), (12, 0), (15, 2), (12, 0)], 1):
        day = DAY.replace(day=n)
        bills.append(Bill(provider="openai", day=day, report="cost", lines=[Line(model="o3", amount=billed)]))
        ledger[day] = LedgerDay({("openai", "o3"): Recorded(Decimal(10), 10 + streams, 10, streams)})
    assert compare(bills, ledger, "1%").totals.causes == {"rate_differs": 8, "calls_without_usage": 3}
