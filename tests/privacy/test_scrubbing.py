import json
from urllib.parse import quote, quote_plus

import pytest

from benchmarks.scrubbing import accuracy
from hushtrace.privacy.scrubbing import Scrubber
from tests.privacy.samples import BODY, CREDENTIALS, HARMLESS, MODELS, PERSONAL

scrub = Scrubber().scrub


def full_width(text):
    return "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in text)


DISGUISES = [
    lambda text: f"请联系{text}，谢谢",
    lambda text: f"请联系{full_width(text)}。",
    lambda text: "https://example.com/?q=" + quote_plus(f"see {text}") + "&page=2",
    lambda text: "next=" + quote(quote(f"是{text}", safe="")),
    lambda text: json.dumps({"body": json.dumps({"note": f"请看\n{text}"})}),
    lambda text: json.dumps(full_width(text)),
    lambda text: text[:3] + "\u200b" + text[3:],
]


@pytest.mark.parametrize(("value", "rule"), PERSONAL.items())
def test_personal_data_becomes_its_rules_marker_and_the_rest_stays(value, rule):
    assert scrub(f"See {value}, {value} or ask.") == f"See [{rule}], [{rule}] or ask."
    assert scrub(f"请联系{value}，谢谢") == f"请联系[{rule}]，谢谢"


@pytest.mark.parametrize("disguise", DISGUISES)
def test_no_encoding_hides_a_value(disguise):
    for value in [*PERSONAL, *CREDENTIALS]:
        scrubbed = scrub(disguise(value))
        assert len(scrubbed[: scrubbed.index("[")] + scrubbed[scrubbed.rindex("]") + 1 :]) <= len(
            disguise("").replace("\u200b", "")
        ), value


@pytest.mark.parametrize(
    "template",
    [
        "password={}",
        "DB_PASSWORD: {}",
        "password = 'two words {}'",
        "password=a&b,{}",
        '{{"apiKey": "{}", "n": 1}}',
        '{{"password": "a\\"{}"}}',
        "{{'client_secret': '{}'}}",
        '{{"x-api-key": ["{}"]}}',
        "<password>{}</password>",
        "AWS_SECRET_ACCESS_KEY={}",
        "postgres://ann:p@{}@db/shop",
        "redis://:{}@cache",
        "https://example.com/a?sv=1&sig={}&b=2",
        "Authorization: Token {}",
        "Cookie: a=1; session={}",
        "sent Bearer {} twice",
        "curl -u ann:{} example.com",
        "mysql --password {}",
        "mysql -u root -p{} shop",
        "Passwort: {}",
        "contraseña: {}",
        "[('x-api-key', '{}')]",
        '{{"name": "DB_PASSWORD", "value": "{}"}}',
        "my password is {}",
        "我的密码是{}，请登录",
        "密码：{}",
    ],
)
def test_a_password_is_found_by_what_stands_before_it(template):
    text = template.format("hunter2xyz")
    for form in (text, json.dumps(text), json.dumps(json.dumps(text)), quote_plus(text)):
        assert "hunter2" not in scrub(form)


def test_basic_credentials_and_an_unfinished_private_key_go():
    assert scrub("sent Basic " + "YW5uOmh1bnRlcjI=") == "sent Basic [authorization]"
    assert scrub("-----BEGIN " + f"PRIVATE KEY-----\n{BODY}") == "[private_key]"


@pytest.mark.parametrize(
    ("label", "number"),
    [
        ("Tel.: ", "030/12345678"),
        ("Telefonnummer ", "01712345678"),
        ("mi móvil es ", "612 345 678"),
        ("celular ", "11912345678"),
        ("мой телефон ", "89123456789"),
        ("", "8 (912) 345-67-89"),
        ("联系方式：", "02162345678"),
        ("msisdn=", "447911123456"),
    ],
)
def test_a_phone_is_found_in_other_languages(label, number):
    assert scrub(label + number) == f"{label}[phone]"


def test_a_card_is_found_among_other_numbers():
    assert scrub("2027 4111 1111 1111 1111 12 29") == "2027 [card] 12 29"


@pytest.mark.parametrize(
    "text",
    [
        *HARMLESS,
        *MODELS[:5],
        "DE89370400440532013001",
        "110105194912310021",
        '{"max_tokens": 512, "token_count": 3, "time_to_first_token": 0.4, "password": null}',
        "The password is wrong; use basic authentication or bearer authentication.",
        "The call failed at 1767349373 and the phone was sold on 2027-01-02 10:22.",
        "Paid 1 234 567.89 on 01.02.2027 10:30 with version 10.2.3.4",
        "订单２０２７已发货，共１２件。",
    ],
)
def test_lookalikes_are_left_alone(text):
    assert scrub(text) == text


def test_a_users_pattern_sees_through_encodings_and_leaves_markers_whole():
    own = Scrubber([r"EMP-\d+", "mail", "x*"]).scrub
    assert own("EMP%2D12 a@b.cn") == "[custom] [email]"


def test_recall_on_labelled_texts(shared_data):
    shares = {kind: hits / total for kind, (hits, total) in accuracy(shared_data).items()}
    assert shares.pop("changed") <= 0.01
    assert shares.pop("PHONE_NUMBER") >= 0.85
    assert min(shares.values()) >= 0.98
