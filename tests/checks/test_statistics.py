import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from spanjudge_evaluators import statistics
from spanjudge_evaluators.statistics import Clusters


@pytest.mark.parametrize(
    ("passed", "total", "bound"),
    [(5, 5, 0.5493), (20, 20, 0.8609), (50, 50, 0.9418), (4, 5, 0.3426), (18, 20, 0.7174), (0, 5, 0), (0, 0, 0)],
)
def test_one_sided_bounds(passed, total, bound):
    assert statistics.lower_bound(passed, total) == approx(bound, abs=5e-5)
    assert statistics.upper_bound(total - passed, total) == approx(1 - bound, abs=5e-5)


def test_two_sided_interval():
    assert [round(100 * statistics.interval(n, n)[0]) for n in (5, 20, 50)] == [48, 83, 93]
    assert statistics.interval(5, 10) == approx((0.1871, 0.8129), abs=5e-5)
    assert statistics.interval(0, 0) == (0, 1)


COUNTS = st.integers(0, 30) | st.integers(0, 10**6)


@given(st.tuples(COUNTS, COUNTS).filter(any), st.tuples(COUNTS, COUNTS).filter(any))
@example((90_000, 10_000), (89_700, 10_300))
@example((7, 3), (3, 7))
def test_fishers_test_is_scipys(first, second):
    found = statistics.rate_difference((first[0], sum(first)), (second[0], sum(second)))
    assert found.p_value == approx(stats.fisher_exact([first, second]).pvalue, rel=1e-6, abs=1e-250)


@given(st.integers(1, 3000), st.integers(0, 3000))
def test_differences_of_one_size_get_the_binomial_test(gains, losses):
    expected = stats.binomtest(gains, gains + losses).pvalue
    assert statistics.paired_test([0.5] * gains + [-0.5] * losses) == approx(expected, rel=1e-6, abs=1e-250)


@pytest.mark.parametrize(("count", "error"), [(9, 1e-12), (14, 1e-12), (17, 0.01)])
def test_differences_of_several_sizes_get_the_permutation_test(count, error):
    differences = ([1 / 3, -2 / 3, 1, 1 / 3, -1 / 3, 2 / 3] * 3)[:count]
    flips = stats.permutation_test(
        (differences,), lambda each, axis: each.sum(axis), permutation_type="samples", n_resamples=2**count
    )
    assert statistics.paired_test(differences) == approx(flips.pvalue, abs=error)


def test_pass_hat_k_and_pass_at_k():
    tallies = [(4, 4), (2, 4), (0, 4), (1, 1)]
    assert statistics.pass_hat_k(tallies, 1) == statistics.pass_at_k(tallies, 1) == approx(2.5 / 4)
    assert statistics.pass_hat_k(tallies, 2) == approx((1 + 1 / 6) / 3)
    assert statistics.pass_at_k(tallies, 2) == approx((1 + 5 / 6) / 3)
    assert statistics.pass_hat_k(tallies, 5) is statistics.pass_at_k(tallies, 5) is None


@pytest.mark.parametrize(
    ("differences", "p_value"),
    [([], 1), ([0, 0], 1), ([1], 1), ([1, -1], 1), ([-1] * 6 + [0] * 40, 2 / 64), ([0.2, 0.4, 0.6, 0.8, -0.1], 4 / 32)],
)
def test_paired_test(differences, p_value):
    assert statistics.paired_test(differences) == approx(p_value)


def test_rate_difference_gives_newcombes_published_interval():
    found = statistics.rate_difference((48, 80), (56, 70))
    assert (found.change, found.low, found.high) == approx((0.2, 0.0524, 0.3339), abs=5e-5)
    assert statistics.rate_difference((4, 4), (0, 4)).p_value == approx(2 / 70)


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.9]) == approx([0.09, 0.04, 0.09, 0.9])


def clusters(tallies):
    return Clusters(*map(sum, zip(*((1, k, n, k * k, k * n, n * n) for k, n in tallies), strict=True)))


@pytest.mark.parametrize(
    ("tallies", "worth"),
    [
        ([(1, 1), (0, 1)] * 10, (10, 20)),
        ([(10, 10), (0, 10)] * 10, (10, 20)),
        ([(5, 10)] * 20, (100 / 1.45, 200 / 1.45)),
        ([(1, 2)] * 1000, (1000 / 1.001, 2000 / 1.001)),
        ([(10, 10)] * 20, (20, 20)),
        ([(5, 10)], (0.5, 1)),
    ],
)
def test_results_that_move_together_count_once(tallies, worth):
    assert statistics.independent_tallies(clusters(tallies)) == [approx(worth)]
