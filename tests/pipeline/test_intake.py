import random
from datetime import UTC, datetime

import orjson
import pytest

from benchmarks.traffic import traffic
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors import intake
from hushtrace.schemas.catalog import EVENT_FIELDS, USAGE_FIELDS
from hushtrace.schemas.settings import Settings
from tests.pipeline.harness import KEY, lines

GOOD = {"event": "tool_call_completed", "run_id": "r", "tool": "t"}


def new_intake():
    return intake.Intake(Keyring(KEY), Redactor(Settings()))


@pytest.mark.parametrize(
    ("line", "field"),
    [
        (b'{"event": "run_started", SECRET', ""),
        (b'["SECRET"]', ""),
        (b"[" * 100_000, ""),
        (orjson.dumps(GOOD | {"event": "SECRET"}), "event"),
        (orjson.dumps(GOOD | {"schema_version": 4, "SECRET": 1}), "schema_version"),
        (orjson.dumps(GOOD | {"run_id": None}), "run_id"),
        (orjson.dumps(GOOD | {"tool": "SECRET" * 50}), "tool"),
        (orjson.dumps(GOOD | {"time": "2026-01-01T00:00:00"}), "time"),
        (orjson.dumps(GOOD | {"usage": {"input_tokens": -1}}), "usage.input_tokens"),
        (orjson.dumps(GOOD | {"attributes": {"SECRET": [1]}}), "attributes"),
        (orjson.dumps(GOOD | {"SECRET": "x" * 300_000}), ""),
    ],
    ids=range(11),
)
def test_a_bad_line_is_a_dead_letter_without_values_and_its_neighbours_are_stored(harness, line, field):
    body = b"\n".join([orjson.dumps(GOOD | {"step": 1}), line, orjson.dumps(GOOD | {"step": 2})])

    harness.pipeline.write(harness.pipeline.intake.lines(body, "test"))

    letter = harness.one("SELECT * FROM dead_letters")
    assert (letter["line"], letter["field"]) == (2, field)
    assert letter["reason"] and "SECRET" not in repr(letter)
    assert len(harness.query("SELECT * FROM agent_events")) == 2


def test_one_event_over_several_lines_is_the_same_event(harness):
    harness.send(GOOD)
    batch = harness.pipeline.intake.lines(orjson.dumps(GOOD, option=orjson.OPT_INDENT_2) + b"\n", "test")

    assert (len(batch), batch.refusals, harness.pipeline.write(batch)) == (1, [], 0)


def test_unknown_fields_and_extra_attributes_are_dropped_and_counted(harness):
    attributes = {f"a{n}": n for n in range(40)}
    harness.send(
        GOOD | {"prompt": "SECRET", "attributes": attributes, "usage": {"input_tokens": 3, "x": "SECRET"}}
    )

    event = harness.one("SELECT * FROM agent_events")
    assert (event["dropped_fields"], event["input_tokens"], len(event["attributes"])) == (10, 3, 32)
    assert "SECRET" not in repr(harness.snapshot())


def test_a_foreign_producers_personal_data_is_redacted_and_still_correlates(harness):
    email = "ann@example.com"
    leaky = {"run_id": email, "subject_hash": email, "tool": f"mail {email}", "error_code": "No such user"}
    harness.send(
        *(
            GOOD | leaky | {"step": n, "error_message": "SECRET", "attributes": {"q": "SECRET"}}
            for n in (1, 2)
        )
    )

    assert harness.one("SELECT tool_calls FROM agent_runs") == {"tool_calls": 2}
    assert not any(word in repr(harness.snapshot()) for word in (email, "SECRET", "No such"))


def test_broken_characters_and_wild_clocks_cost_no_event(harness):
    texts = [rb'"a\u0000b"', rb'"a\ud800b"', '"账单"'.encode()[:-2] + b'"']
    body = [b'{"event": "tool_call_completed", "run_id": "r", "tool": %b}' % text for text in texts]
    body += [orjson.dumps(GOOD | {"time": f"{year}-06-01T00:00:00Z"}) for year in ("0001", "1970", "9999")]

    harness.pipeline.write(harness.pipeline.intake.lines(b"\xef\xbb\xbf" + b"\r\n".join(body), "test"))

    assert harness.one("SELECT tool_calls FROM agent_runs") == {"tool_calls": 6}
    assert harness.query("SELECT 1 FROM event_rows WHERE _partition_id > toString(toYYYYMM(now()))") == []


def test_reading_in_bulk_gives_what_pydantic_gives(monkeypatch):
    """One field of one event is spoilt in each round. The two ways to read must agree on all."""
    odd = [
        None,
        "",
        "x",
        "ok",
        "é" * 100,
        "x" * 200,
        "a@b.cn",
        "2026-02-30T00:00:00Z",
        -1,
        0,
        4,
        2**40,
        1.5,
        True,
        [],
        {},
    ]
    rng, reader, accepted = random.Random(1), new_intake(), []
    read = reader._bulk.read
    monkeypatch.setattr(reader._bulk, "read", lambda *given: accepted.append(read(*given)) or accepted[-1])

    for seed in range(400):
        events = list(traffic(12, seed, open_runs=1))
        victim, field = rng.choice(events), rng.choice([*EVENT_FIELDS, *USAGE_FIELDS, *events[2], "other"])
        (victim.setdefault("usage", {}) if field in USAGE_FIELDS else victim)[field] = rng.choice(odd)
        given = [("test", lines(events), datetime(2026, 1, 1, tzinfo=UTC))]
        results = []
        for threshold in (10**9, 0):
            monkeypatch.setattr(intake, "_BULK_BYTES", threshold)
            batch = reader.records(given)
            results.append((batch.events, batch.refusals))
        assert results[0] == results[1], field

    assert 50 < sum(table is not None for table in accepted) < 350
