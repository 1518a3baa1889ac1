"""Buckets, rounding and the wait for Kafka, behind the Health and Costs pages."""

import asyncio
import socket
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

from hushtrace.queries import Scope
from hushtrace.schemas.display import dollars
from hushtrace.schemas.settings import Settings
from hushtrace.server.web import charts, health

NOON = datetime(2026, 6, 1, 12, 30, tzinfo=UTC)


def timeline(length):
    return charts.Timeline.of(None, Scope(None, NOON, NOON + length))


@pytest.mark.parametrize(("hours", "by"), [(1, "minute"), (24, "hour"), (168, "day"), (10**5, "day")])
def test_buckets_suit_the_period(hours, by):
    assert timeline(timedelta(hours=hours)).by == by


def test_a_bucket_links_only_to_its_part_of_the_period():
    groups = dict.fromkeys(["2026-06-02 12:00:00", "2026-06-01 12:00:00"])
    first, last = timeline(timedelta(days=1)).buckets(groups, lambda _: [])
    assert (first.since, first.until) == (NOON, NOON + timedelta(minutes=30))
    assert (last.since, last.until) == (NOON + timedelta(hours=23.5), NOON + timedelta(days=1))


def test_an_unknown_total_is_a_gap_and_a_known_zero_is_not():
    assert charts.counted(0, complete=False) == (None, "unknown", False)
    assert charts.counted(0) == (0, "0", True)
    assert charts.counted(5, complete=False) == (5, "≥ 5", False)


@pytest.mark.parametrize(
    ("amount", "complete", "text"),
    [
        ("12345.678", True, "$12,345.68"),
        ("12345.678", False, "≥ $12,345.67"),
        ("9.999", True, "$10.00"),
        ("0.000000123456", True, "$0.0000001235"),
        ("0", True, "$0.00"),
        ("0", False, "unknown"),
    ],
)
def test_rounding_keeps_small_costs_and_never_raises_a_lower_bound(amount, complete, text):
    assert dollars(Decimal(amount), complete) == text


def test_a_kafka_that_never_answers_leaves_the_lag_unknown(monkeypatch):
    monkeypatch.setattr(health, "KAFKA_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = Settings.model_validate({"kafka": f"127.0.0.1:{silent.getsockname()[1]}"})
        visit = SimpleNamespace(scope=Scope(), server=SimpleNamespace(settings=settings))
        assert asyncio.run(asyncio.wait_for(health._backlog(visit), 10)) is None
