import random
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from scipy.stats import fisher_exact

from hushtrace.evals.gate.reports import junit, markdown
from hushtrace.evals.gate.statistics import Tally, chance_of_drop, drops
from hushtrace.evals.gate.verdicts import Evidence, Report, fail


@pytest.mark.parametrize(
    "text", ["<b>a</b> & ]]>", "a | b \\| c \\", "`a`` [b](c) ![d](e) *f*", "a\n# b\x1b[31m\x00\ud7ff\uffff"]
)
def test_users_text_stays_text(text):
    report = Report(evidence=[Evidence.of(text, [fail(text)], "")])
    assert ElementTree.fromstring(junit(report)).find(".//failure").text.startswith(text.split("\n")[0])
    tokens = MarkdownIt().enable("table").parse(markdown(report))
    name, _, reasons = [token.children for token in tokens if token.type == "inline"][4:]
    for [part] in (name, reasons):
        assert part.type == "code_inline" and part.content.startswith(text.split("\n")[0])


@pytest.mark.parametrize(("before", "after"), [((5, 5), (0, 5)), ((18, 20), (4, 9)), ((1, 4), (4, 4))])
def test_for_one_case_the_chance_is_fishers(before, after):
    table = [[passes, trials - passes] for passes, trials in (after, before)]
    expected = fisher_exact(table, alternative="less").pvalue
    assert chance_of_drop([(Tally(*before), Tally(*after))]) == pytest.approx(expected)


def alarms(loss, gates):
    """The share of gates that fail, for 30 noisy cases in 3 slices, of which one slice loses so much."""
    chance = random.Random(8)
    rates = {str(n): chance.uniform(0.6, 1) for n in range(30)}
    groups = {"all": list(rates)} | {str(n): list(rates)[n::3] for n in range(3)}

    def tally(rate):
        return Tally(sum(chance.random() < rate for _ in range(5)), 5)

    def fails():
        pairs = {name: (tally(r), tally(r - loss * (name in groups["0"]))) for name, r in rates.items()}
        return any(drops(groups, pairs, 0.01))

    return sum(fails() for _ in range(gates)) / gates


def test_noise_seldom_fails_a_slice_and_a_real_drop_does():
    assert alarms(0, 500) <= 0.01
    assert alarms(0.5, 100) >= 0.95
