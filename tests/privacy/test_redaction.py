import random

import orjson
import pytest

from benchmarks.traffic import traffic
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.processors.intake import Intake
from hushtrace.producers.testing import CapturingProducer
from hushtrace.schemas.parsing import parse
from hushtrace.schemas.records import dumps
from hushtrace.schemas.settings import ConfigurationError, Settings
from tests.privacy.samples import BODY, CREDENTIALS, HARMLESS, MODELS, PERSONAL

KEYRING = Keyring("k" * 32)
KEY = KEYRING.tenant()
EVENT = {"event": "tool_call_completed", "run_id": "r1", "tool": "search"}
PIECES = [
    *PERSONAL, *CREDENTIALS[::5], *HARMLESS, *MODELS, *" \n\x00\ud800\"'\\=:+-._@%[]1是，１",
    "password", "token=",
    "card ", "phone ", "Bearer ", "%40", "\\n", "[email]", "[", "EMP", "7654321", "x" * 90,
]  # fmt: skip


def clean(field, value, **settings):
    return Redactor(Settings(**settings)).clean(field, value, KEY)


def admit(event, **settings):
    batch = Intake(KEYRING, Redactor(Settings(**settings))).lines(orjson.dumps(EVENT | event), "test")
    (admitted,) = batch.events
    return parse(dumps(admitted))


def mixtures(count):
    rng = random.Random(1)
    return ["".join(rng.choices(PIECES, k=rng.randrange(1, 7))) for _ in range(count)]


@pytest.mark.parametrize("patterns", [(), ("^EMP", r"\d$"), (r"\AEMP",)])
@pytest.mark.parametrize("field", ["run_id", "name", "error_code", "subject_hash", "model"])
def test_the_column_filter_never_clears_a_text_that_cleaning_changes(field, patterns):
    redactor = Redactor(Settings(scrub_patterns=patterns))
    for text in mixtures(500):
        if redactor.clean(field, text, KEY) != text:
            assert text in redactor.suspects(field, ["before", text, "after"])


def test_the_column_filter_clears_ordinary_columns():
    redactor, events = Redactor(Settings()), list(traffic(2000))
    for field in ("run_id", "request_id", "response_id", "model", "release", "tool"):
        assert redactor.suspects(field, [event[field] for event in events if field in event]) == []


@pytest.mark.parametrize("field", ["run_id", "name", "model", "error_message", "attributes", "resources"])
@pytest.mark.parametrize("capture", ["metadata", "summary"])
def test_cleaning_twice_changes_nothing(field, capture):
    redactor, texts = Redactor(Settings(capture=capture)), mixtures(400)
    for text, other in zip(texts, reversed(texts), strict=True):
        once = redactor.clean(field, {text: other} if field in ("attributes", "resources") else text, KEY)
        assert once is None or redactor.clean(field, once, KEY) == once, text


def test_a_secret_across_the_cut_leaves_no_part_of_itself():
    for length in range(1960, 2001):
        kept = clean("error_message", "." * length + "ghp_" + BODY, capture="summary")
        assert kept in ("." * length, "." * length + "[api_key]")


@pytest.mark.parametrize("text", HARMLESS)
def test_a_harmless_id_survives(text):
    assert admit({"request_id": text})["request_id"] == text


def test_an_id_with_personal_data_still_correlates():
    first, again, other = (clean("run_id", f"user_1381234567{n}") for n in (8, 8, 9))
    assert first == again != other and first.startswith("d:")


def test_models_and_releases_are_kept_unless_they_hold_a_credential():
    for model in MODELS:
        assert clean("model", model, scrub_patterns=[r"\d{4}"], scrubber=str.upper) == model
    assert clean("release", "10.2.3.4") == "10.2.3.4"
    assert clean("tool", "10.2.3.4") == "[ip]"
    assert clean("model", CREDENTIALS[0]) == "[api_key]"


@pytest.mark.parametrize("capture", ["metadata", "summary"])
def test_a_value_under_a_sensitive_key_is_removed_even_if_allow_listed(capture):
    secret = [
        "password",
        "db.Password",
        "token",
        "accessToken",
        "X-Api-Key",
        "http.header.authorization",
        "密码",
    ]
    plain = ["max_tokens", "llm.token_count.prompt", "time_to_first_token", "cache_key", "author", "bypass"]
    given = dict.fromkeys(secret + plain, 1234)
    kept = clean("attributes", given, capture=capture, keep_attributes=secret)
    assert kept == dict.fromkeys(secret, "[secret]") | dict.fromkeys(plain, "1234")
    assert clean("attributes", {"user.phone": 5550143}, capture=capture)["user.phone"].startswith("d:")


def test_unit_names_and_tenant_pseudonyms_are_text_from_outside():
    units = {"input_audio_tokens": 3, "u_13812345678": 4}
    event = admit({"tenant_hash": "h:4111111111111111", "usage": {"units": units}})
    assert event["tenant_hash"] == KEYRING.tenant("h:4111111111111111").tenant_hash
    assert "13812345678" not in repr(event) and event["usage"]["units"]["input_audio_tokens"] == 3
    assert sum(event["usage"]["units"].values()) == 7 and admit(event) == event
    assert admit({"tenant_hash": "h:9f2c41d07be35a68"})["tenant_hash"] == "h:9f2c41d07be35a68"


def test_a_users_scrubber_adds_to_the_rules():
    with CapturingProducer(scrubber=lambda text: text.replace("Ann", "[name]")) as producer:
        with producer.run("Ann a@b.cn"):
            pass
        assert producer.events("run_started")[0]["name"] == "[name] [email]"


def test_a_scrubber_is_named_in_the_environment(monkeypatch):
    monkeypatch.setenv("HUSHTRACE_SCRUBBER", "string:capwords")
    assert Redactor(Settings.load()).clean("name", "ann", KEY) == "Ann"


@pytest.mark.parametrize("scrubber", [lambda text: 1 / 0, lambda text: None, str.encode, len, str.split])
def test_a_failing_scrubber_drops_values_and_the_event_survives(scrubber):
    given = {
        "run_id": "Ann",
        "tool": "Ann",
        "profile": "Ann",
        "error_message": "Ann",
        "attributes": {"Ann": "Ann"},
    }
    event = admit(given, scrubber=scrubber, capture="summary")
    assert "Ann" not in repr(event)
    assert event["run_id"] == event["tool"] == KEY.digest(b"Ann")


@pytest.mark.parametrize(
    "wrong", [{"scrub_patterns": ["(?<=a)b"]}, {"scrubber": "string:absent"}, {"scrubber": "string:digits"}]
)
def test_a_wrong_pattern_or_scrubber_fails_at_construction(wrong):
    with pytest.raises(ConfigurationError, match="HUSHTRACE_SCRUB"):
        CapturingProducer(**wrong)
