"""Equal values give equal bytes in every process, and different values different ones."""

import os
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal

from pydantic import BaseModel

from hushtrace.privacy.digests import canonical


class Model(BaseModel):
    tags: set[str]


@dataclass
class Point:
    x: int


class Plain:
    def __init__(self, n):
        self.n = n


class Hostile:
    def __repr__(self):
        raise RuntimeError


def values():
    cycle = {"a": 1}
    cycle["self"] = cycle
    return [
        *(
            cycle,
            {(1, 2): "a", None: 3},
            {1: "a", "b": 2},
            {"x", "y", "z", 1},
            frozenset("abc"),
            2**200,
            2**201,
        ),
        *(b"\xff", b"\xfe", "\ud800", "\ud801", Decimal("1.5"), Model(tags=set("abcd")), Point(1), Point(2)),
        *(
            Plain(1),
            Plain(2),
            Hostile(),
            object(),
            Plain,
            len,
            ValueError("a"),
            ValueError("b"),
            "x" * 20_000_000,
        ),
    ]


def fingerprint():
    return [canonical(value)[:200] for value in values()]


def test_odd_values_differ_from_each_other_and_not_between_processes():
    assert len(set(fingerprint())) == len(values())
    script = "from tests.producers.test_digests import fingerprint; print(fingerprint())"
    for seed in "1", "2":
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert printed.decode().strip() == str(fingerprint())


def test_the_order_of_keys_does_not_matter():
    for key in "b", 2, (2,):
        assert canonical({"a": 1, key: 2}) == canonical({key: 2, "a": 1})


def test_an_iterator_is_not_consumed():
    numbers = (n for n in range(3))
    assert canonical({"numbers": numbers}) and list(numbers) == [0, 1, 2]


def test_a_value_too_tangled_to_read_has_no_digest():
    tangle = Plain(0)
    for _ in range(40):
        tangle = Plain([tangle, tangle])
    assert canonical(tangle) is None
