from datetime import UTC, datetime
from decimal import Decimal

import pytest

from hushtrace.pricing.prices import Prices
from hushtrace.pricing.rates import Tokens
from hushtrace.schemas.settings import ConfigurationError, Settings

FILE = """
version = "v1"

[[models]]
provider = "openai"
discount_percent = 10

[[models]]
name = "gpt-4o"
from = 2026-03-01
prices = { input_mtok = 2.1, output_mtok = 8 }

[[models]]
name = "Qwen-House"
currency = "CNY"
prices = { input_mtok = 7, output_mtok = 14 }
long_context = { above = 1_000_000, prices = { input_mtok = 70 } }

[[exchange_rates]]
currency = "CNY"
from = 2026-02-01
until = 2026-03-02
per_usd = 7

[[exchange_rates]]
currency = "CNY"
from = 2026-03-01
until = 2026-04-01
usd = 0.1
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "prices.toml").write_text(text, encoding)
        return Prices(Settings(prices=tmp_path / "prices.toml"))

    return load


def quote(prices, model, month, provider="openai", tier="", given=10**6):
    at = int(datetime(2026, month, 1, tzinfo=UTC).timestamp()) * 10**6
    return prices.quote(model, provider, at, Tokens(given), {}, tier)


def test_the_most_specific_entry_in_force_sets_the_price(load):
    prices = load(FILE, "utf-8-sig")

    assert quote(prices, "gpt-4o", 2).amount == Decimal("2.25")
    assert quote(prices, "gpt-4o-2024-08-06", 3)[:3] == (Decimal("2.1"), "file", "file v1")
    assert quote(prices, "gpt-4o", 12, tier="batch").amount == Decimal("1.125")
    assert quote(prices, "claude-haiku-4-5", 3, "anthropic")[:2] == (1, "table")
    assert quote(prices, "qwen-house-2", 3).amount is None


def test_another_currency_takes_the_rate_of_its_day_or_is_unpriced(load):
    prices = load(FILE)

    assert quote(prices, "qwen-house", 1) == (None, "none", "file v1", "CNY", 7)
    assert quote(prices, "qwen-house", 2) == (1, "file", "file v1", "CNY", 7)
    assert quote(prices, "qwen-house", 3).amount == Decimal("0.7")
    assert quote(prices, "qwen-house", 4).amount is None
    assert quote(prices, "qwen-house", 2, given=2 * 10**6).amount == 20


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('version = "v1"', "", "version: Field required"),
        ("input_mtok = 2.1", "input_mtok = -1", r"models entry 2 \('gpt-4o'\): prices: input_mtok"),
        ("input_mtok = 2.1", "input_mtok = nan", "models entry 2.*finite"),
        ("input_mtok = 2.1", "input = 2.1", "models entry 2.*unknown price 'input'"),
        (", output_mtok = 8", "", "models entry 2.*give both"),
        ("discount_percent", "discount", r"models entry 1 \('openai'\): discount"),
        ("from = 2026-02-01", 'from = "01/02/2026"', "exchange_rates entry 1.*2026-06-01"),
        ("from = 2026-02-01", "from = 2026-03-01", "exchange_rates entry 2.*same day as entry 1"),
        ('"CNY"\nprices', '"EUR"\nprices', "models entry 3.*no exchange rate.*EUR"),
        ("usd = 0.1", "usd = 0,1", "line 29"),
    ],
)
def test_a_wrong_file_is_refused_with_the_entry_at_fault(load, old, new, message):
    with pytest.raises(ConfigurationError, match=message):
        load(FILE.replace(old, new))
