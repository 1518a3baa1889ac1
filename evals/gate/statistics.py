"""Is the candidate worse than chance explains? Each case is compared with itself, never with another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import comb
from typing import NamedTuple


class Tally(NamedTuple):
    passes: int
    trials: int

    def __str__(self) -> str:
        return f"{self.passes}/{self.trials}"


def chance_of_drop(cases: Iterable[tuple[Tally, Tally]]) -> float:
    """The one-sided p-value of Fisher's exact test, stratified by case, for pairs of baseline and candidate.

    It is the chance of so few passes in the candidate, had each case's passes been dealt out at random.
    """
    chances, observed = {0: 1.0}, 0
    for before, after in cases:
        passes, trials = before.passes + after.passes, before.trials + after.trials
        following: defaultdict[int, float] = defaultdict(float)
        for dealt in range(max(0, passes - before.trials), min(passes, after.trials) + 1):
            ways = comb(passes, dealt) * comb(trials - passes, after.trials - dealt)
            share = ways / comb(trials, after.trials)
            for count, chance in chances.items():
                following[count + dealt] += chance * share
        chances, observed = following, observed + after.passes
    return sum(chance for count, chance in chances.items() if count <= observed)


def total(tallies: Iterable[Tally]) -> Tally:
    listed = list(tallies)
    return Tally(sum(tally.passes for tally in listed), sum(tally.trials for tally in listed))


def drops(
    groups: Mapping[str, list[str]], pairs: Mapping[str, tuple[Tally, Tally]], false_alarms: float
) -> Iterator[str]:
    """The groups of cases that got worse. They share the chance of a false alarm (Bonferroni)."""
    for title, names in groups.items():
        chance = chance_of_drop(pairs[name] for name in names)
        if chance <= false_alarms / len(set(map(tuple, groups.values()))):
            before, after = (total(pairs[name][side] for name in names) for side in (0, 1))
            yield f"{title} fell from {before} to {after} passes (p = {chance:.2g})"
