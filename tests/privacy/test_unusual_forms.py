import pytest

from hushtrace.privacy.scrubbing import Scrubber


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("on 0044 20 7946 0958 today", "on [phone] today"),
        ("写给zhang@例子.中国吧", "写给[email]吧"),
        ("postgres://u:p@ss/w0rd@h/db", "postgres://u:[password]@h/db"),
        ("http://localhost:8080/@scope/name", "http://localhost:8080/@scope/name"),
    ],
)
def test_unusual_forms(text, expected):
    assert Scrubber().scrub(text) == expected
