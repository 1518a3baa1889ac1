"""What a pattern cannot tell: checksums, and the surroundings that make a number harmless."""

import base64
import ipaddress
import re
from typing import NamedTuple

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_DATE = re.compile(r"(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?!\d)|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?!\d)")
_MOMENT = re.compile(r"1\d{9}(?:\d{3})?(?:\.\d+)?|20\d\d[01]\d[0-3]\d(?:[ -]?\d{4}(?:\d\d)?)?")
_DECIMAL = re.compile(r"\d+\.\d+")
_VERSION = re.compile(r"(?:(?:version|release|build)\W{1,4}|chrome/|edg/|\w==)$", re.IGNORECASE)
_MEASURED = re.compile(
    r"(?:(?<![A-Za-z])(?i:first|last|per|max|min|num|eos|bos|pad|stop)|First|Last|Per)[_. -]?$"
)


class Found(NamedTuple):
    """A match, with a few characters from either side."""

    before: str
    text: str
    after: str

    @property
    def digits(self) -> str:
        return re.sub(r"\D", "", self.text)


def whole_number(found: Found) -> bool:
    """Not a fraction's digits, and not a part of a UUID."""
    start = len(found.before)
    if any(uuid.start() <= start < uuid.end() for uuid in _UUID.finditer("".join(found))):
        return False
    return not (found.text.isdigit() and re.search(r"(?<![\d.])\d{1,9}\.$", found.before))


def card(found: Found) -> bool:
    """Luhn's checksum."""
    digits = [int(digit) for digit in reversed(found.digits)]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return total % 10 == 0 and any(digits) and whole_number(found)


def short_card(found: Found) -> bool:
    """Twelve digits within a path or an ARN are a cloud account."""
    return not (found.before.endswith((":", "/")) and found.after.startswith((":", "/"))) and card(found)


def named_card(found: Found) -> bool:
    return not _MOMENT.fullmatch(found.text) and card(found)


def iban(found: Found) -> bool:
    """ISO 7064, mod 97-10."""
    text = re.sub("[ -]", "", found.text)
    return int("".join(str(int(char, 36)) for char in text[4:] + text[:4])) % 97 == 1 and whole_number(found)


def resident_id(found: Found) -> bool:
    """ISO 7064, mod 11-2."""
    values = [10 if char in "xX" else int(char) for char in found.text if char not in " -"]
    return sum(value << place for place, value in enumerate(reversed(values))) % 11 == 1


def phone(found: Found) -> bool:
    """Of a phone number's length, and no date, time or amount."""
    text = found.text
    if _DATE.match(text) or _MOMENT.fullmatch(text) or _DECIMAL.fullmatch(text):
        return False
    return 7 <= len(re.sub(r"x.*|\D", "", text)) <= 15 and whole_number(found)


def national_phone(found: Found) -> bool:
    """With only a leading zero to go by, it must not continue another number."""
    return 10 <= len(found.digits) <= 12 and not re.search(r"\d[.:/-]$", found.before) and phone(found)


def ipv4(found: Found) -> bool:
    longer = re.search(r"\d\.$", found.before) and not re.search(r"(?:\d+\.){4}$", found.before)
    return not (longer or _VERSION.search(found.before))


def ipv6(found: Found) -> bool:
    try:
        ipaddress.IPv6Address(found.text)
    except ValueError:
        return False
    return bool(found.digits)


def random_looking(found: Found) -> bool:
    """Not a word or a phrase, as in `sk-learn-compatible-estimator`."""
    return bool(re.search(r"\d|[a-z][A-Z]|[A-Z]{6}|[a-z]{15}", found.text))


def bearer_token(found: Found) -> bool:
    return found.text.lower().rstrip(".") not in ("authentication", "authorization", "credentials")


def measures_tokens(before: str) -> bool:
    """Whether a name that goes on with `token` is about a model's tokens: `time_to_first_token`."""
    return bool(_MEASURED.search(before))


def assigned(found: Found) -> bool:
    name = re.search(r"token\W*$", found.before, re.IGNORECASE)
    return found.text not in ("null", "None", "true", "false") and not (
        name and measures_tokens(found.before[: name.start()])
    )


def not_a_word(found: Found) -> bool:
    """Tells `my password is hunter2` from `the password is wrong`."""
    return not re.fullmatch(r"[A-Za-z][a-z]*\W*", found.text)


def basic_credentials(found: Found) -> bool:
    try:
        return ":" in base64.b64decode(found.text + "==").decode()
    except ValueError:
        return False
