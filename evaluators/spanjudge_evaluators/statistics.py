"""Intervals and tests for pass rates.

scipy.special is imported on first use, since that takes longer than scoring. scipy.stats takes longer than a page may,
so the two tests that it would give are written out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import comb, hypot, sqrt
from statistics import NormalDist, fmean

Tally = tuple[int, int]
"""How many passed, and out of how many."""

_DRAWS = 20_000
_TIE = 1e-9
"""Two chances or sums that differ by less than this share of their size differ only by rounding."""


@dataclass(frozen=True)
class Difference:
    """The second rate minus the first, its interval, and the two-sided p-value of there being no difference."""

    change: float
    low: float
    high: float
    p_value: float


def lower_bound(passed: float, total: float, confidence: float = 0.95) -> float:
    """The one-sided exact (Clopper-Pearson) lower bound on a rate: 0.5493 for 5 of 5, and 0 when none passed."""
    from scipy.special import betaincinv

    return float(betaincinv(passed, total - passed + 1, 1 - confidence)) if passed else 0.0


def upper_bound(passed: float, total: float, confidence: float = 0.95) -> float:
    """The one-sided exact upper bound on a rate."""
    return 1 - lower_bound(total - passed, total, confidence)


def interval(passed: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided exact interval of a rate. With no trials it is 0 to 1."""
    each_side = (1 + confidence) / 2
    return lower_bound(passed, total, each_side), upper_bound(passed, total, each_side)


def pass_hat_k(tallies: Iterable[Tally], k: int) -> float | None:
    """pass^k: the chance that k runs of a task all pass, averaged over the tasks that have k runs. None if none has."""
    chances = [comb(passed, k) / comb(runs, k) for passed, runs in tallies if runs >= k]
    return fmean(chances) if chances else None


def pass_at_k(tallies: Iterable[Tally], k: int) -> float | None:
    """pass@k: the chance that at least one of k runs passes, averaged as in `pass_hat_k`."""
    all_fail = pass_hat_k(((runs - passed, runs) for passed, runs in tallies), k)
    return None if all_fail is None else 1 - all_fail


def paired_test(differences: Iterable[float]) -> float:
    """The two-sided p-value that paired differences, one for each task, are centred on 0.

    A sign-flip test, which assumes no distribution. Where the differences have one size it is McNemar's exact test.
    Otherwise it is exact up to 14 differences other than 0, and uses 20,000 seeded draws beyond.
    """
    moved = [each for each in differences if each]
    if len({abs(each) for each in moved}) <= 1:
        from scipy.special import bdtr

        gains = sum(each > 0 for each in moved)
        return min(1.0, 2 * float(bdtr(min(gains, len(moved) - gains), len(moved), 0.5)))
    import numpy as np

    sizes = np.abs(moved)
    reach = abs(sum(moved)) - _TIE * sizes.sum()
    if 2 ** len(moved) <= _DRAWS:
        signs = (np.arange(2 ** len(moved))[:, None] >> np.arange(len(moved)) & 1) * 2 - 1
        return float(np.mean(np.abs(signs @ sizes) >= reach))
    # Differences of one size are alike, so it is enough to draw how many of them are gains.
    random, sums = np.random.default_rng(0), np.zeros(_DRAWS)
    for size, times in zip(*np.unique(sizes, return_counts=True), strict=True):
        sums += size * (2 * random.binomial(times, 0.5, _DRAWS) - times)
    return (int(np.sum(np.abs(sums) >= reach)) + 1) / (_DRAWS + 1)


def rate_difference(first: tuple[float, float], second: tuple[float, float], confidence: float = 0.95) -> Difference:
    """Compare two independent tallies, neither empty, by Newcombe's interval and Fisher's exact test.

    The tallies may be fractional, as those of `independent_tallies` are.
    """
    before, after = first[0] / first[1], second[0] / second[1]
    (low_before, high_before), (low_after, high_after) = _wilson(*first, confidence), _wilson(*second, confidence)
    table = [round(each) for passed, total in (first, second) for each in (passed, total - passed)]
    return Difference(
        change=after - before,
        low=after - before - hypot(after - low_after, high_before - before),
        high=after - before + hypot(high_after - after, before - low_before),
        p_value=_fisher(*table),
    )


@dataclass(frozen=True)
class Clusters:
    """Sums over groups of results that may move together, such as the turns of a session.

    With k passes among the n results of a group, the fields are the sums of 1, k, n, k*k, k*n and n*n.
    """

    groups: int
    passed: int
    total: int
    passed_squared: int
    product: int
    total_squared: int

    @property
    def size(self) -> float:
        """The size of the group in which the average result lies."""
        return self.total_squared / self.total

    @property
    def correlation(self) -> float | None:
        """How alike the results of one group are, from 0 to 1. None when these results cannot show it."""
        if self.groups in (1, self.total) or self.passed in (0, self.total):
            return None
        rate = self.passed / self.total
        spread = self.passed_squared - 2 * rate * self.product + rate * rate * self.total_squared
        # The rate was fitted to these groups, which hides more of the spread the more one group dominates.
        design_effect = spread / (1 - self.size / self.total) / (self.total * rate * (1 - rate))
        measured = min(1.0, max(0.0, (design_effect - 1) / (self.size - 1)))
        # A few groups may look independent by luck, so one group's worth of the estimate assumes the worst.
        return measured + (1 - measured) * self.size / self.total


def independent_tallies(*samples: Clusters) -> list[tuple[float, float]]:
    """Each sample, none empty, shrunk to the number of independent results that it is worth (Rao and Scott).

    All take the highest correlation that any shows. If none shows one, a group counts as a single result.
    """
    correlation = max((found for each in samples if (found := each.correlation) is not None), default=1.0)
    effects = [each.total if each.groups == 1 else 1 + (each.size - 1) * correlation for each in samples]
    return [(each.passed / effect, each.total / effect) for each, effect in zip(samples, effects, strict=True)]


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted by Holm's method: acting on those under a level risks any false alarm at that level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def critical_value(confidence: float) -> float:
    """How many standard deviations a two-sided normal interval reaches: 1.96 at 0.95."""
    return NormalDist().inv_cdf((1 + confidence) / 2)


def _wilson(passed: float, total: float, confidence: float) -> tuple[float, float]:
    z = critical_value(confidence)
    centre = (passed + z * z / 2) / (total + z * z)
    reach = z * sqrt(passed * (total - passed) / total + z * z / 4) / (total + z * z)
    return centre - reach, centre + reach


def _fisher(a: int, b: int, c: int, d: int) -> float:
    """The chance of a table no likelier than [[a, b], [c, d]], among those with its margins."""
    row, column, rest = a + b, a + c, d - a
    mode = (row + 1) * (column + 1) // (a + b + c + d + 2)
    weights = {mode: 1.0}
    for step in (1, -1):
        k, weight = mode, 1.0
        while weight > 1e-300:
            if step == 1:
                weight *= (row - k) * (column - k) / ((k + 1) * (rest + k + 1))
            else:
                weight *= k * (rest + k) / ((row - k + 1) * (column - k + 1))
            k += step
            weights[k] = weight
    seen = weights.get(a, 0.0) * (1 + _TIE)
    return sum(each for each in weights.values() if each <= seen) / sum(weights.values())
