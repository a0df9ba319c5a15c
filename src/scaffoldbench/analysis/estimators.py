"""Estimators of pass@k and Pass^k, and confidence intervals with the task as the sampling unit.

Tasks lie along the last axis of every array, so a simulation runs its replications through this same code.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv, stdtrit

from scaffoldbench.record.base import Record

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

ALPHA = 0.05


class Estimate(Record):
    """A point estimate with its confidence interval."""

    value: float
    ci: tuple[float, float] | None = None
    """The 95% confidence interval, or `None` if the data cannot give one."""

    @classmethod
    def of_mean(cls, values: Floats, *, least: float = 0.0) -> Self:
        low, high = mean_confidence_interval(values, least=least)
        return cls(value=float(values.mean()), ci=(float(low), float(high)))


def pass_hat_k(attempts: ArrayLike, solved: ArrayLike, k: int) -> Floats:
    """Estimate each task's probability that all of k attempts pass.

    The unbiased estimator C(c, k) / C(n, k), from Yao et al., arXiv 2406.12045.
    """
    n, c = np.asarray(attempts), np.asarray(solved)
    if (n < k).any():
        raise ValueError(f"undefined with fewer than {k} attempts")
    drawn = np.arange(k)
    chance: Floats = (np.maximum(c[..., None] - drawn, 0) / (n[..., None] - drawn)).prod(axis=-1)
    return chance


def pass_at_k(attempts: ArrayLike, solved: ArrayLike, k: int) -> Floats:
    """Estimate each task's probability that at least one of k attempts passes.

    The unbiased estimator 1 - C(n - c, k) / C(n, k), from Chen et al., arXiv 2107.03374.
    """
    if k == 1:  # the same number as Pass^1, to the last digit
        return pass_hat_k(attempts, solved, 1)
    return 1 - pass_hat_k(attempts, np.subtract(attempts, solved), k)


def mean_confidence_interval(values: Floats, *, least: float = 0.0) -> tuple[Floats, Floats]:
    """A 95% confidence interval for the mean of values between `least` and 1.

    It is a Beta approximation to Gaffke's bound, and equals the Clopper-Pearson interval on 0s and 1s. Each
    end allows for one more task with the worst possible value, so the width is never zero.
    """
    span = 1 - least
    scaled = (values - least) / span
    return least + span * _lower_bound(scaled), 1 - span * _lower_bound(1 - scaled)


def non_inferiority_p(differences: Floats, threshold: float) -> float:
    """The p-value of a non-inferiority test, against a mean difference of `threshold` or less.

    It inverts `mean_confidence_interval`, so it is twice the one-sided p-value.
    """
    shape = _gaffke_beta_parameters((differences + 1) / 2)
    return min(1.0, 2 * float(np.nan_to_num(betainc(*shape, (threshold + 1) / 2), nan=1.0)))


def _lower_bound(values: Floats) -> Floats:
    return np.where(values.any(axis=-1), betaincinv(*_gaffke_beta_parameters(values), ALPHA / 2), 0.0)


def _gaffke_beta_parameters(values: Floats) -> tuple[Floats, Floats]:
    # Gaffke's bound is a quantile of the mean of the values and a 0, under uniform Dirichlet weights.
    # These are the parameters of the Beta distribution with the same two moments.
    size = values.shape[-1] + 1
    mean = values.sum(axis=-1) / size
    variance = ((values**2).sum(axis=-1) / size - mean**2) / (size + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        weight = mean * (1 - mean) / variance - 1
    return mean * weight, (1 - mean) * weight


def ratio_difference_interval(
    spent: tuple[Floats, Floats], solved: tuple[Floats, Floats] | None = None
) -> tuple[Floats, Floats]:
    """A 95% confidence interval for the second arm's spend per solved task minus the first arm's.

    Without `solved`, it is for spend per trial. Each ratio gets a delta-method interval on the log scale,
    where its errors are nearly symmetric. The two are combined with their correlation by Zou and Donner's
    method of variance estimates recovery (MOVER). It needs at least two tasks and positive means.
    """
    tasks = spent[0].shape[-1]
    # Spend is heavy-tailed, and small samples understate its variance: count the largest change twice.
    most_moved = np.abs(spent[1] - spent[0]).argmax(axis=-1, keepdims=True)
    ratios, residuals = [], []
    for arm in (0, 1):
        ratio = spent[arm].mean(axis=-1, keepdims=True)
        residual = spent[arm] / ratio - 1
        residual = np.concatenate([residual, np.take_along_axis(residual, most_moved, axis=-1)], axis=-1)
        if solved is not None:
            rate = solved[arm].mean(axis=-1, keepdims=True)
            # Two pseudo-observations, each solved by one arm only, in case the arms agreed by chance.
            unseen = np.array([arm, 1 - arm]) / np.maximum(rate, 0.5)
            residual[..., :tasks] += 1 - solved[arm] / rate
            residual = np.concatenate([residual, unseen], axis=-1)
            ratio = ratio / rate
        ratios.append(ratio[..., 0])
        residuals.append(residual / np.sqrt(tasks * (tasks - 1)))
    standard_errors = [np.sqrt((residual**2).sum(axis=-1)) for residual in residuals]
    correlation = (residuals[0] * residuals[1]).sum(axis=-1) / np.maximum(
        standard_errors[0] * standard_errors[1], 1e-300
    )
    quantile = stdtrit(tasks - 1, 1 - ALPHA / 2)

    def half_width(direction: int) -> Floats:
        first = np.abs(ratios[0] * np.expm1(-direction * quantile * standard_errors[0]))
        second = np.abs(ratios[1] * np.expm1(direction * quantile * standard_errors[1]))
        distance: Floats = np.sqrt(np.maximum(first**2 + second**2 - 2 * correlation * first * second, 0))
        return distance

    difference = ratios[1] - ratios[0]
    return difference - half_width(-1), difference + half_width(1)
