"""Power analysis: the minimum detectable effect of an experiment, and the sample size for an effect."""

from math import ceil, log10, sqrt

import numpy as np
from scipy.special import ndtri

from scaffoldbench.analysis.estimators import ALPHA, Floats
from scaffoldbench.analysis.significance import sign_flip_p

POWER = 0.8

# Both parameters of the Beta distribution of tasks' solve rates. Most tasks are nearly always or nearly never
# solved: an attempt has a variance of 0.075, and a run of 500 tasks a standard deviation of about 1.2 points.
_DIFFICULTY = 3 / 14
_REPLICATIONS = 400
_MAX_TASKS_SIMULATED = 500


def detectable_difference(tasks: int, k: int, comparisons: int = 1) -> float | None:
    """The smallest difference in pass@1 that `compare` detects with 80% power, found by simulation.

    `None` if there are too few tasks to detect any difference.
    """
    simulated = min(tasks, _MAX_TASKS_SIMULATED)

    def has_power(difference: float) -> bool:
        random = np.random.default_rng(0)
        solve_rates = random.beta(_DIFFICULTY, _DIFFICULTY, (_REPLICATIONS, simulated)) * (1 - difference)
        gains = (random.binomial(k, solve_rates + difference) - random.binomial(k, solve_rates)) / k
        return bool((sign_flip_p(gains) <= ALPHA / comparisons).mean() >= POWER)

    if not tasks or not has_power(1.0):
        return None
    low, high = 0.0, 1.0
    while high - low > high / 50:
        middle = (low + high) / 2
        low, high = (low, middle) if has_power(middle) else (middle, high)
    return high * sqrt(simulated / tasks)


def more_tasks_needed(gains: Floats, effect: float, level: float) -> int:
    """How many more such tasks give 80% power to detect `effect` at the two-sided significance `level`."""
    tasks = len(gains)
    # As in the confidence interval, add one task that differs, so that the variance is never zero.
    variance = (gains.var() * tasks + 1) / tasks
    total = (ndtri(1 - level / 2) + ndtri(POWER)) ** 2 * variance / effect**2
    # The second term is the continuity correction, which exact tests need.
    more = max(1, ceil(total + 2 / effect) - tasks)
    return round(more, 1 - int(log10(more)))
