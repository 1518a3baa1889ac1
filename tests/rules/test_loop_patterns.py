import random

import pytest

from hushtrace.rules.loops import LoopDetector, action


def call(tool, arguments="x", result="same", failed=False, denied=False, polling=False, **place):
    return (tool, arguments, result, failed, denied, polling), place


def numbered(calls):
    return [
        action(place.get("step", n), n * 10, str(n), *what, place.get("state"), place.get("began"))
        for n, (what, place) in enumerate(calls, 1)
    ]


def loops(*batches):
    detector = LoopDetector()
    for batch in batches:
        detector.add(batch)
    fields = ("pattern", "first_step", "last_step", "period", "repeats")
    return [tuple(e[name] for name in fields) for e in map(detector.evidence, detector.loops)]


def turns(count, make):
    return [one for n in range(count) for one in make(str(n))]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("aab", []),
        ("abab", []),
        ("xaaaaaaaay", [("cycle", 2, 9, 1, 8)]),
        ("ababab", [("cycle", 1, 6, 2, 3)]),
        ("abcdabcd", [("baseline", 1, 8, 4, 2)]),
        ("abcdefghabcdefgh", [("cycle", 1, 16, 8, 2)]),
        ("aaaxbbb", [("cycle", 1, 3, 1, 3), ("cycle", 5, 7, 1, 3)]),
        ("abacdaeafga", [("recurrence", 1, 11, 1, 5)]),
    ],
)
def test_each_loop_is_found_once(letters, expected):
    assert loops(numbered(map(call, letters))) == expected


def test_a_state_version_that_counts_steps_hides_nothing():
    assert loops(numbered(call(tool, state=n) for n, tool in enumerate("abcdabcd"))) == [
        ("cycle", 1, 8, 4, 2)
    ]


def test_failures_and_denials_are_loops_even_if_each_differs():
    assert loops(numbered(turns(7, lambda n: [call("a", n, n, failed=True)]))) == [("failures", 1, 7, 1, 7)]
    assert loops(numbered(turns(9, lambda n: [call("a", n, denied=True)]))) == [("denials", 1, 9, 1, 9)]
    assert loops(numbered(turns(9, lambda n: [call("a", "x", n, failed=True)]))) == [("cycle", 1, 9, 1, 9)]


PROGRESS = {
    "polling that changes": lambda n: [call("status", result=n), call("sleep")],
    "declared polling": lambda n: [call("status", polling=True), call("sleep")],
    "paging": lambda n: [call("next", result=n)],
    "moving files, or thinking": lambda n: [call("move", n)],
    "edit, then passing tests": lambda n: [call("edit", n), call("test")],
    "edit, lint, then tests": lambda n: [call("edit", n), call("lint"), call("test")],
    "edit, lint, then failing tests": lambda n: [call("edit", n), call("lint"), call("test", failed=True)],
    "edit or write, then tests": lambda n: [call(("edit", "write")[int(n) % 2], n), call("test")],
    "edits, then failing tests": lambda n: [call(f"edit{int(n) % 3}", n), call("test", failed=True)],
    "reading a file again": lambda n: [call("read"), call("think", n), call("edit", n)],
    "failing together in a step": lambda n: [call("get", n, failed=True, step=1)],
    "failing side by side": lambda n: [call("get", "", failed=True, step=None, began=0)],
    "nothing known": lambda n: [call("get", "", "")],
}


@pytest.mark.parametrize("kind", PROGRESS)
def test_progress_is_no_loop(kind):
    assert loops(numbered(turns(20, PROGRESS[kind]))) == []


def test_arrival_order_changes_nothing():
    rng, patterns = random.Random(0), set()
    for _ in range(500):
        bad = rng.random()
        whole = numbered(
            call(rng.choice("aabc"), rng.choice("xxxyz"), "", rng.random() < bad, rng.random() < bad / 2)
            for _ in range(30)
        )
        shuffled, expected = rng.sample(whole, len(whole)), loops(whole)
        assert loops(*(shuffled[start : start + 3] for start in range(0, 30, 3))) == expected
        patterns.update(loop[0] for loop in expected)
    assert patterns >= {"cycle", "failures", "denials", "recurrence"}
