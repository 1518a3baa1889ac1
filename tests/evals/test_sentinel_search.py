import base64
import json
import os
from urllib.parse import quote

import pytest

from hushtrace.evals.sentinel import sentinels, texts
from hushtrace.evals.sentinel.lines import is_flawless, planted_lines
from hushtrace.evals.sentinel.search import Search
from hushtrace.producers import ConfigurationError
from hushtrace.schemas.catalog import FIELDS
from hushtrace.schemas.fields import Privacy

PLANTED = texts.fresh()
SEARCH = Search(PLANTED)
FORMS = {
    "plain": str.encode,
    "upper case": lambda text: text.upper().encode(),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)).encode(),
    "all JSON escapes": lambda text: "".join(f"\\u{ord(c):04x}" for c in text).encode(),
    "URL": lambda text: quote(text).encode(),
    "all URL escapes": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()).encode(),
    "hexadecimal": lambda text: text.encode().hex().encode(),
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 after one byte": lambda text: base64.b64encode(b"?" + text.encode()),
    "base64 after two bytes": lambda text: base64.urlsafe_b64encode(b"??" + text.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sentinel_is_found_however_it_is_written(form):
    for sentinel in PLANTED:
        assert SEARCH.find(b"\xff before " + FORMS[form](sentinel.text) + b" after") == [sentinel]


def test_a_cut_sentinel_is_found():
    for sentinel in PLANTED:
        pieces = [sentinel.mark[3:11]] if sentinel.credential else [sentinel.text[:8], sentinel.text[-8:]]
        for piece in pieces:
            assert SEARCH.find(piece.encode()) == [sentinel]


def test_digests_and_another_audits_sentinels_are_no_hits():
    others = " ".join(sentinel.text for sentinel in texts.fresh())
    assert SEARCH.find((others + os.urandom(500_000).hex()).encode()) == []


def test_every_text_field_of_the_contract_gets_a_key_in_a_valid_event():
    [key] = [sentinel for sentinel in PLANTED if sentinel.name == "aws_key"]
    events = [json.loads(line) for line in planted_lines([key], "run") if is_flawless(line)]
    flat = [event.pop("usage", {}) | event for event in events]
    covered = {field for event in flat for field, value in event.items() if key.text in str(value)}
    assert covered >= {field for field, spec in FIELDS.items() if spec.privacy is not Privacy.SAFE}


def test_the_helper_says_when_no_audit_is_running():
    with pytest.raises(ConfigurationError, match="hushtrace sentinel"):
        sentinels()
