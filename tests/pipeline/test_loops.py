import random

import pytest

from hushtrace.rules.loops import Action, LoopDetector, signature


def actions(letters):
    return [Action(step, 0, str(step), letter, letter) for step, letter in enumerate(letters, 1)]


def loops(*batches):
    detector = LoopDetector()
    for batch in batches:
        detector.add(batch)
    return [(e["first_step"], e["last_step"], e["period"]) for e in map(detector.evidence, detector.loops)]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("aab", []),
        ("abab", []),
        ("xaaaaaaaay", [(2, 9, 1)]),
        ("ababab", [(1, 6, 2)]),
        ("abcdabcd", [(1, 8, 4)]),
        ("abcdefghabcdefgh", [(1, 16, 8)]),
        ("aaaxbbb", [(1, 3, 1), (5, 7, 1)]),
    ],
)
def test_each_cycle_is_one_loop(letters, expected):
    assert loops(actions(letters)) == expected


def test_progress_and_polling_repeat_nothing():
    assert signature("1", "t", "x", "page 1", False, False) != signature(
        "2", "t", "x", "page 2", False, False
    )
    assert signature("1", "t", "x", "same", False, True) != signature("2", "t", "x", "same", False, True)
    assert signature("1", "t", "x", "one", True, False) == signature("2", "t", "x", "two", True, False)


def test_arrival_order_changes_nothing():
    rng = random.Random(0)
    for _ in range(500):
        whole = actions(rng.choices("aab", k=30))
        shuffled = rng.sample(whole, len(whole))
        assert loops(*(shuffled[start : start + 3] for start in range(0, 30, 3))) == loops(whole)
