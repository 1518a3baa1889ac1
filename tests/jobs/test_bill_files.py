import json
from datetime import timedelta
from decimal import Decimal

import pytest

from hushtrace.jobs.reconciliation.bills import BadFile
from hushtrace.jobs.reconciliation.files import read
from hushtrace.jobs.reconciliation.names import canonical_model, line_item
from hushtrace.jobs.reconciliation.sheets import Options
from tests.jobs.reports import anthropic_page, cost, openai_page


@pytest.fixture
def load(tmp_path):
    def load(*contents, **options):
        paths = [tmp_path / f"{n}.txt" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read(paths, Options(**options))

    return load


def amounts(reading):
    return [(b.day.day, x.model or x.kind, x.amount) for b in reading.bills for x in b.lines]


def test_the_focus_sample_sums_to_its_stated_total(shared_data):
    bills = read([shared_data / "invoices" / "focus_sample.csv"], Options()).bills
    assert sum(line.amount for bill in bills for line in bill.lines) == Decimal("20.52022672899")
    assert {bill.provider for bill in bills} == {"aws", "azure", "oracle"}


def test_openais_documented_examples_are_read(shared_data):
    bills = read([shared_data / "invoices" / "openai_documented_examples.jsonl"], Options(partial=True)).bills
    [money], [usage] = (bill.lines for bill in bills)
    assert (money.amount, usage.input_tokens, usage.cache_read_tokens) == (Decimal("0.06"), 1000, 400)


def test_anthropics_api_counts_cents_and_its_console_dollars(load):
    api = anthropic_page({0: [{"amount": "123.00", "currency": "USD", "model": "claude-opus-4-6"}]})
    console = "usage_date_utc,model,api_key,cost_usd,list_price_usd\n2025-06-01,Claude Opus 4.6,Ann,1.23,2\n"
    assert amounts(load(api)) == amounts(load(console)) == [(1, "claude-opus-4-6", Decimal("1.23"))]


def test_anthropics_input_counts_are_added_up(load):
    result = {
        "model": "claude-opus-4-6",
        "uncached_input_tokens": 1,
        "cache_read_input_tokens": 20,
        "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 4000},
        "output_tokens": 5,
    }
    console = (
        "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_read,"
        "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_output_tokens\n"
        '2025-06-01,claude-opus-4-6,1,20,300.0,"4,000",5\n'
    )
    [bill] = load(anthropic_page({0: [result]})).bills
    assert [bill] == load(console).bills
    assert (bill.lines[0].input_tokens, bill.lines[0].cache_write_tokens) == (4321, 4300)


def test_personal_columns_and_free_text_stay_behind(load):
    reading = load(
        "start_time,end_time,amount_value,amount_currency,line_item,user_email,project_name\n"
        '1748736000,1748822400,1.5,usd,"ft:gpt-4o-2024-08-06:secret:x:1, input",secret@example.com,secret\n'
        "1748736000,1748822400,0E-6176,usd,secret plan | file search,,\n"
        "1748822400,1748908800,,,,,\n"
    )
    assert amounts(reading) == [(1, "fee", 0), (1, "ft:gpt-4o", Decimal("1.5"))]
    assert len(reading.bills) == 2
    assert "secret" not in repr(reading)


def test_pages_read_the_same_however_they_are_saved(load):
    pages = [openai_page({n: [cost("o3, input", n + 1)]}, has_more=n < 2) for n in range(3)]
    for form in (pages, pages[::-1], pages * 2, [pages], ["\n".join(map(json.dumps, pages))]):
        assert amounts(load(*form)) == [(1, "o3", 1), (2, "o3", 2), (3, "o3", 3)]
    for incomplete in (pages[:2], pages[::2]):
        with pytest.raises(BadFile, match=r"incomplete.*--partial"):
            load(*incomplete)


def test_hours_add_up_across_pages_but_not_to_their_own_day(load):
    usage = [{"model": "o3", "input_tokens": 1, "output_tokens": 0}]
    hour = timedelta(hours=1)
    pages = [openai_page(dict.fromkeys(hours, usage), width=hour) for hours in (range(10), range(10, 30))]
    whole = openai_page({0: [usage[0] | {"input_tokens": 24}]})
    for reading in (load(*pages), load(whole, *pages)):
        assert [bill.lines[0].input_tokens for bill in reading.bills] == [24]
        assert "only part of 2025-06-02" in reading.notes[0]


def test_the_last_file_stands_unless_files_are_parts(load):
    first, second = (f"date,model,amount\n2025-06-01,o3,{n}\n" for n in (1, 2))
    assert amounts(load(first, second)) == [(1, "o3", 2)]
    assert "--add" in load(first, second).notes[0]
    assert amounts(load(first, second, first, add=True)) == [(1, "o3", 3)]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffJune bill\n\nDate,MODEL,Amount (USD)\n13 Jun 2025,o3,"$1,234.50"\n,,\nTotal,,1234.5\n',
        'date,model,Amount due\n"June 13, 2025",o3,1234.5\nGenerated 2025-07-01\n',
        "sep=;\ndate;model;amount\n13.06.2025;o3;1.234,50\n;Total;1.234,50\n",
        "date\tmodel\tamount\r\n6/12/2025 11:00 PM -02:00\to3\t1 234,5 USD\r\n6/13/25\to3\t0\r\n",
    ],
)
def test_a_spreadsheets_forms_read_the_same(load, text):
    assert amounts(load(text)) == [(13, "o3", Decimal("1234.5"))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("01/06/2025;o3;1", "line 2: '01/06/2025'.*--dates"),
        ("2025-06-01;o3;1.234", "line 2: '1.234'.*--decimal"),
        ("2025-06-01;o3;NaN", "line 2: 'NaN' is not an amount"),
        ("2025-06-01;o3;", "line 2 has no amount"),
        (";o3;1", "line 2: '' is not a date"),
        ("2025-06-01;o3;1;5", "line 2 has more cells"),
    ],
)
def test_what_cannot_be_read_is_named(load, row, message):
    with pytest.raises(BadFile, match=message):
        load(f"date;model;amount\n{row}\n")


def test_options_settle_what_a_sheet_leaves_open(load):
    reading = load("date;model;amount\n02/06/2025;o3;1.234\n", dates="dmy", decimal="comma")
    assert amounts(reading) == [(2, "o3", 1234)]


def test_spellings_of_a_model_meet_and_neighbours_do_not():
    models = [
        ["Claude Sonnet 4", "claude-sonnet-4-0", "us.anthropic.claude-sonnet-4-20250514-v1:0"],
        ["Claude Sonnet 4.5", "anthropic/claude-sonnet-4.5", "claude-sonnet-4-5@20250929"],
        ["Claude Haiku 3.5", "claude-3-5-haiku-latest"],
        ["GPT-4o mini", "gpt-4o-mini-2024-07-18"],
        ["gpt-4o", line_item("evals | gpt-4o-2024-08-06, cached input")[1]],
        ["gpt-4o-2024-05-13"],
        ["ft-gpt-4o-2024-08-06", "ft:gpt-4o-2024-08-06:acme::abc"],
    ]
    names = [set(map(canonical_model, spellings)) for spellings in models]
    assert [len(found) for found in names] == [1] * len(models)
    assert len(set.union(*names)) == len(models)
