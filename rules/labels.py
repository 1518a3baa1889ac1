"""When two labels are the same label."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

_NUMBER = re.compile(r"[-+]?(\d{1,20}([.,]\d{0,20})?|[.,]\d{1,20})(e[-+]?\d\d?)?")


def folded(text: str) -> str:
    """Without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=4096)
def canonical(label: str) -> str:
    """Folded, and with one spelling for a number: `1`, `1.0` and `1,0` are all `1`."""
    text = folded(label)
    number = text.removeprefix("'").replace("−", "-")
    return f"{Decimal(number.replace(',', '.')).normalize() + 0:f}" if _NUMBER.fullmatch(number) else text
