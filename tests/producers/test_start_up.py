"""The SDK checks settings and values with pydantic's engine alone, and must agree with pydantic."""

import pickle
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.checking import schema
from hushtrace.schemas.fields import Privacy
from hushtrace.schemas.settings import ConfigurationError, Settings

AGENT = """
import sys
from hushtrace.producers import Producer

class Sink:
    send, close = lambda self, record: 0, lambda self: None

with Producer(transport=Sink, key="k" * 32, data=sys.argv[1], capture="summary") as producer:
    with producer.run("a", subject="b") as run, run.model("m", temperature=0.5, arguments={1, 2}) as call:
        call.usage(input_tokens=1, units={"images": 2}, reported_cost_usd="0.1")
stats = producer.stats()
print(stats.delivered, stats.invalid_values, *{"pydantic", "asyncio", "sqlite3"} & sys.modules.keys())
"""
VALUES = [-1, 0, 2, 2**64, 0.5, float("nan"), True, "7", "ok", "a" * 32, b"1", Decimal("1e-30"), [], {"a": 1}]
VALUES += [{"A": 1}, {"a": -1}, "2026-01-01T00:00:00", datetime.now(UTC)]


def outcome(validate, value):
    try:
        return validate(value)
    except ValidationError as error:
        return [fault["msg"] for fault in error.errors()]


def test_an_agent_records_without_the_heavy_libraries(tmp_path):
    assert subprocess.check_output([sys.executable, "-P", "-c", AGENT, tmp_path]).split() == [b"4", b"0"]


def test_the_sdk_and_the_gateway_judge_each_field_alike():
    for hint in {spec.annotation for spec in FIELDS.values() if spec.privacy is Privacy.SAFE}:
        ours, theirs = SchemaValidator(schema(hint)), TypeAdapter(hint)
        for value in VALUES:
            assert outcome(ours.validate_python, value) == outcome(theirs.validate_python, value), hint


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("key", "hunter2", "at least 32 characters"),
        ("url", "hunter2", "should match pattern"),
        ("capture", "hunter2", "'metadata', 'summary' or 'fixture'"),
        ("replicated", "hunter2", "valid boolean"),
        ("data", 7, "valid path"),
        ("scrubber", "os:sep", "callable"),
        ("scrubber", "no_such_module:scrub", "No module named"),
        ("tokn", "hunter2", "not permitted"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(name, value, reason):
    with pytest.raises(ConfigurationError, match=f"HUSHTRACE_{name.upper()}: .*{reason}") as caught:
        Settings.load(**{name: value})
    assert "hunter2" not in str(caught.value)


def test_settings_are_a_frozen_value_that_hides_its_secrets():
    settings = Settings(token="hunter2", clickhouse="http://u:hunter2@host", scrubber="html:escape")
    assert pickle.loads(pickle.dumps(settings)) == settings != Settings()
    assert Settings(**settings.model_dump(mode="json", exclude_defaults=True)) == settings
    assert "hunter2" not in repr(settings)
    with pytest.raises(AttributeError):
        settings.token = "other"
