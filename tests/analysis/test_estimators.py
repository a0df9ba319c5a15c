from itertools import combinations, product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_rel

from scaffoldbench.analysis.estimators import (
    mean_confidence_interval,
    non_inferiority_p,
    pass_at_k,
    pass_hat_k,
    ratio_difference_interval,
)
from scaffoldbench.analysis.significance import (
    holm_correction,
    mcnemar_p,
    sign_flip_p,
    stratified_permutation_p,
)

attempts = st.lists(st.booleans(), min_size=1, max_size=7)


@given(attempts, st.data())
def test_estimators_are_the_mean_over_every_choice_of_k_attempts(outcomes, data):
    k = data.draw(st.integers(1, len(outcomes)))
    choices = list(combinations(outcomes, k))
    assert pass_at_k(len(outcomes), sum(outcomes), k) == pytest.approx(fmean(map(any, choices)))
    assert pass_hat_k(len(outcomes), sum(outcomes), k) == pytest.approx(fmean(map(all, choices)))


def test_fewer_than_k_attempts_give_no_number():
    with pytest.raises(ValueError, match="undefined"):
        pass_at_k([3, 1], [0, 0], 2)


@pytest.mark.parametrize(("passed", "tasks"), [(0, 1), (1, 1), (0, 6), (6, 6), (7, 20), (371, 500)])
def test_the_confidence_interval_for_single_attempts_is_clopper_pearson(passed, tasks):
    exact = binomtest(passed, tasks).proportion_ci(method="exact")
    assert mean_confidence_interval(1.0 * (np.arange(tasks) < passed)) == pytest.approx(
        (exact.low, exact.high)
    )


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=30))
def test_a_confidence_interval_contains_the_mean_has_width_and_agrees_with_the_non_inferiority_test(fifths):
    values = np.array(fifths) / 5
    low, high = mean_confidence_interval(values, least=-1)
    assert -1 <= low <= values.mean() <= high <= 1
    assert low < high
    assert non_inferiority_p(values, low) == pytest.approx(0.05 if low > -1 else 1)


@pytest.mark.parametrize("correlation", [0.9, -0.9])
def test_the_cost_interval_follows_the_paired_t_interval_on_many_tasks(correlation):
    # Costs that rise and fall together cancel in the difference, and opposed ones add up.
    covariance = [[1, correlation], [correlation, 1]]
    old, new = np.random.default_rng(0).multivariate_normal([10, 9], covariance, 2000).T
    expected = ttest_rel(new, old).confidence_interval()
    tolerance = (expected.high - expected.low) / 50
    assert ratio_difference_interval((old, new)) == pytest.approx(tuple(expected), abs=tolerance)


@given(st.lists(st.integers(-6, 6), min_size=1, max_size=9))
def test_the_sign_flip_test_matches_enumerating_every_choice_of_signs(sixths):
    sums = [abs(np.dot(signs, sixths)) for signs in product((-1, 1), repeat=len(sixths))]
    assert sign_flip_p(np.array(sixths) / 6) == pytest.approx(fmean(s >= abs(sum(sixths)) for s in sums))


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 300))
def test_at_one_attempt_all_three_tests_are_mcnemars(gained, lost, same):
    old, new = np.repeat([0, 1, 1], [gained, lost, same]), np.repeat([1, 0, 1], [gained, lost, same])
    gains, ones = 1.0 * (new - old), np.ones_like(old)
    two_sided = binomtest(lost, gained + lost).pvalue if gained + lost else 1
    one_sided = binomtest(lost, gained + lost, alternative="greater").pvalue if gained + lost else 1
    assert mcnemar_p(gains) == pytest.approx(two_sided)
    assert sign_flip_p(gains) == pytest.approx(two_sided, abs=1e-11)
    assert stratified_permutation_p((ones, ones), (old, new), 1, 0) == pytest.approx(one_sided, abs=1e-11)


side = st.lists(st.booleans(), min_size=2, max_size=4)


@given(st.lists(st.tuples(side, side), min_size=1, max_size=2), st.integers(1, 2))
def test_the_permutation_test_matches_enumerating_every_permutation_of_unequal_attempts(tasks, k):
    def rate(outcomes):
        return fmean(map(all, combinations(outcomes, k)))

    def drops(old, new):
        both = dict(enumerate(old + new))
        for chosen in combinations(both, len(old)):
            yield rate([both[i] for i in chosen]) - rate([both[i] for i in both if i not in chosen])

    seen = sum(rate(old) - rate(new) for old, new in tasks)
    expected = fmean(sum(permuted) >= seen - 1e-9 for permuted in product(*(drops(*task) for task in tasks)))
    counts = [tuple(np.array([of(task[arm]) for task in tasks]) for arm in (0, 1)) for of in (len, sum)]
    assert stratified_permutation_p(*counts, k, 0) == pytest.approx(expected)


def test_the_holm_correction_steps_down_and_keeps_the_order():
    assert holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
