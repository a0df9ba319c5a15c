"""Tests on paired tasks. As with the estimators, tasks lie along the last axis."""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy.special import bdtr, stdtr

from scaffoldbench.analysis.estimators import Floats, Ints, pass_hat_k

SMALLEST_P = 1e-12
"""Below this, a convolution's rounding error would show."""

_MAX_SCALE = 120


def mcnemar_p(differences: Floats) -> Floats:
    """Exact and two-sided, for one attempt a task."""
    gained, lost = (differences > 0).sum(axis=-1), (differences < 0).sum(axis=-1)
    p_values: Floats = np.minimum(1.0, 2 * bdtr(np.minimum(gained, lost), gained + lost, 0.5))
    return p_values


def sign_flip_p(differences: Floats) -> Floats:
    """Two-sided: of all the ways to give each task's difference a sign, the share with a sum as large."""
    steps = np.rint(differences * _integer_scale(differences)).astype(int)
    sizes, counts = _count_labels(np.abs(steps))
    outcomes = [(np.array([-size, size]), np.array([0.5, 0.5])) for size in sizes]
    return np.minimum(1.0, 2 * _upper_tail(outcomes, counts, np.abs(steps.sum(axis=-1))))


def stratified_permutation_p(
    attempts: tuple[Ints, Ints], solved: tuple[Ints, Ints], k: int, tolerance: float
) -> Floats:
    """One-sided: the chance that Pass^k falls this far, less `tolerance`, from the first arm to the second.

    The chance is over all the ways to deal each task's passes among both arms' attempts. That is exact for
    unequal numbers of attempts too, and for one attempt each it is McNemar's test. The question is about
    these very tasks, so repeated attempts are evidence even in a suite of a few.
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
    # The sum moves in strides. A tolerance that ended between two of them would count for less than it is.
    stride = max(1, np.gcd.reduce(np.concatenate([drops - drops[0] for drops, _ in outcomes])))
    allowed = np.ceil(tolerance * scale * observed.shape[-1] / stride - 1e-9) * stride
    return _upper_tail(outcomes, counts, observed.sum(axis=-1) - allowed)


def t_test_p(values: Floats) -> Floats:
    """One-sided, against a mean of zero or less."""
    tasks = values.shape[-1]
    error = np.maximum(values.std(axis=-1, ddof=1) / np.sqrt(tasks), 1e-9)
    p_values: Floats = np.maximum(stdtr(tasks - 1, -values.mean(axis=-1) / error), SMALLEST_P)
    return p_values


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level of one."""
    adjusted = [0.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _null_distribution(first: int, second: int, passes: int, *, k: int) -> tuple[Floats, Floats]:
    """The drops in Pass^k that one task could show, and the chance of each."""
    possible = range(max(0, passes - second), min(first, passes) + 1)
    probabilities = [
        comb(first, n) * comb(second, passes - n) / comb(first + second, passes) for n in possible
    ]
    solved = np.array(possible)
    return pass_hat_k(first, solved, k) - pass_hat_k(second, passes - solved, k), np.array(probabilities)


def _integer_scale(values: Floats) -> int:
    """The least multiplier that makes the values whole. Failing that they are rounded: a test stays exact."""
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
    """The chance that a sum reaches `threshold`, with `counts[i]` of its terms drawn from `outcomes[i]`."""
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
