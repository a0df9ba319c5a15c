"""Significance tests on paired tasks, and the Holm correction. Tasks lie along the last axis of arrays."""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy.special import bdtr, stdtr

from scaffoldbench.analysis.estimators import Floats, Ints, pass_hat_k

SMALLEST_P = 1e-12
"""P-values are clipped to this, because the convolution's rounding error dominates below it."""

_MAX_SCALE = 120


def mcnemar_p(differences: Floats) -> Floats:
    """The two-sided p-value of the exact McNemar test, for one attempt per task."""
    gained, lost = (differences > 0).sum(axis=-1), (differences < 0).sum(axis=-1)
    p_values: Floats = np.minimum(1.0, 2 * bdtr(np.minimum(gained, lost), gained + lost, 0.5))
    return p_values


def sign_flip_p(differences: Floats) -> Floats:
    """The two-sided p-value of the exact paired permutation (sign-flip) test on the tasks' differences."""
    steps = np.rint(differences * _integer_scale(differences)).astype(int)
    sizes, counts = _count_labels(np.abs(steps))
    outcomes = [(np.array([-size, size]), np.array([0.5, 0.5])) for size in sizes]
    return np.minimum(1.0, 2 * _upper_tail(outcomes, counts, np.abs(steps.sum(axis=-1))))


def stratified_permutation_p(
    attempts: tuple[Ints, Ints], solved: tuple[Ints, Ints], k: int, tolerance: float
) -> Floats:
    """The one-sided p-value of an exact permutation test, stratified by task, for a drop in Pass^k.

    The statistic is the drop from the first arm to the second, minus `tolerance`. Its null distribution comes
    from permuting each task's outcomes among both arms' attempts. That is exact for unequal numbers of
    attempts too, and with one attempt each it is the McNemar test. The inference is about these tasks and not
    a population of tasks, so repeated attempts add power even in a small suite.
    """
    shape = (attempts[0].max() + 1, attempts[1].max() + 1, (attempts[0] + attempts[1]).max() + 1)
    strata, counts = _count_labels(
        np.asarray(np.ravel_multi_index((*attempts, solved[0] + solved[1]), shape))
    )
    distributions = [
        _null_distribution(*map(int, np.unravel_index(stratum, shape)), k=k) for stratum in strata
    ]
    scale = _integer_scale(np.concatenate([drops for drops, _ in distributions]))
    outcomes = [(np.rint(drops * scale).astype(int), probabilities) for drops, probabilities in distributions]
    observed = np.rint(
        (pass_hat_k(attempts[0], solved[0], k) - pass_hat_k(attempts[1], solved[1], k)) * scale
    )
    # The sum takes only values a stride apart. Round the tolerance up to a stride, so that all of it counts.
    stride = max(1, np.gcd.reduce(np.concatenate([drops - drops[0] for drops, _ in outcomes])))
    allowed = np.ceil(tolerance * scale * observed.shape[-1] / stride - 1e-9) * stride
    return _upper_tail(outcomes, counts, observed.sum(axis=-1) - allowed)


def t_test_p(values: Floats) -> Floats:
    """The one-sided p-value of a one-sample t-test, against a mean of zero or less."""
    tasks = values.shape[-1]
    error = np.maximum(values.std(axis=-1, ddof=1) / np.sqrt(tasks), 1e-9)
    p_values: Floats = np.maximum(stdtr(tasks - 1, -values.mean(axis=-1) / error), SMALLEST_P)
    return p_values


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by the Holm-Bonferroni method, which controls the family-wise error rate."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _null_distribution(first: int, second: int, passes: int, *, k: int) -> tuple[Floats, Floats]:
    """The drops in Pass^k that permuting one task's outcomes can give, and their probabilities."""
    possible = range(max(0, passes - second), min(first, passes) + 1)
    probabilities = [
        comb(first, n) * comb(second, passes - n) / comb(first + second, passes) for n in possible
    ]
    solved = np.array(possible)
    return pass_hat_k(first, solved, k) - pass_hat_k(second, passes - solved, k), np.array(probabilities)


def _integer_scale(values: Floats) -> int:
    """The smallest multiplier that makes all the values integers, up to `_MAX_SCALE`.

    Beyond that the callers round the values. A permutation test on rounded values is still exact.
    """
    distinct = np.unique(values)
    for scale in range(1, _MAX_SCALE):
        if np.abs(distinct * scale - np.rint(distinct * scale)).max() < 1e-9:
            return scale
    return _MAX_SCALE


def _count_labels(labels: Ints) -> tuple[Ints, Ints]:
    """The distinct labels, and how many tasks have each."""
    distinct = np.unique(labels)
    return distinct, np.stack([(labels == label).sum(axis=-1) for label in distinct], axis=-1)


def _upper_tail(outcomes: Sequence[tuple[Ints, Floats]], counts: Ints, threshold: Floats | Ints) -> Floats:
    """The probability that a sum reaches `threshold`, if `counts[i]` terms are drawn from `outcomes[i]`."""
    means = np.array([values @ probabilities for values, probabilities in outcomes])
    variances = np.array([values**2 @ probabilities for values, probabilities in outcomes]) - means**2
    largest = max(np.abs(values).max() for values, _ in outcomes)
    # By Bernstein's inequality the sum stays this near its mean, so a circular convolution loses nothing.
    radius = 8 * np.sqrt(np.abs(counts @ variances).max()) + 22 * largest
    size = 1 << int(2 * radius + 4).bit_length()
    spectra = np.fft.rfft(
        [np.bincount(values % size, probabilities, size) for values, probabilities in outcomes]
    )
    probabilities = np.fft.irfft(np.exp(counts @ np.log(np.where(spectra == 0, 1e-300, spectra))), size)
    lowest = np.rint(counts @ means) - size // 2
    sums = (np.arange(size) - lowest[..., None]) % size + lowest[..., None]
    reached = sums >= np.asarray(threshold)[..., None] - 1e-9
    tail: Floats = np.clip((probabilities * reached).sum(axis=-1), SMALLEST_P, 1.0)
    return tail
