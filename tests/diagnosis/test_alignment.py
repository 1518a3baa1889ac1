import random
from datetime import UTC, datetime, timedelta

from hushtrace.queries.alignment import Aligner, Node
from hushtrace.queries.results import Span


def tree(names, milliseconds=1):
    def node(name, second):
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)
        span = Span(run_id="r", span_id="", kind="tool", name=name, started_at=at, duration_ms=milliseconds)
        return Node(span, {})

    root = node("root", 0)
    root.children = [node(name, second) for second, name in enumerate(names)]
    return root


def unpaired(run, other):
    pairs = Aligner().pairs(run, other)
    return "".join(f"+{a.span.name}" if a else f"-{b.span.name}" for a, b in pairs if not (a and b))


def test_insertions_and_gaps_do_not_shift_what_follows():
    assert unpaired(tree("mamxmbmcmd"), tree("mambmcmymd")).replace("+m", "").replace("-m", "") == "+x-y"
    assert unpaired(tree("a" + "x" * 5000 + "bc"), tree("abc")) == "+x" * 5000


def test_order_matters_unless_calls_overlap():
    assert unpaired(tree("abc"), tree("bac"))
    assert not unpaired(tree("abc", 5000), tree("bac", 5000))


def test_long_unlike_runs_stop_searching_and_lose_no_span():
    draw = random.Random(1)
    run, other = (tree(draw.choices("abcd", k=6000)) for _ in range(2))
    aligner = Aligner()
    pairs = list(aligner.pairs(run, other))[1:]
    assert aligner.approximate
    assert [a for a, _ in pairs if a] == run.children
    assert [b for _, b in pairs if b] == other.children
    assert all(a.key == b.key for a, b in pairs if a and b)
