"""Finding a slow decline in a series of nightly solve rates, by the Mann-Kendall trend test.

The test uses only the order of the rates. So it needs no model of a night's noise, and one very bad night
is no trend.
"""

import numpy as np
from scipy.special import ndtr

from scaffoldbench.analysis.estimators import Floats
from scaffoldbench.record.base import Record

WINDOWS = (10, 20, 40, 80)
"""The numbers of latest nights that are tested. A short window finds a steep decline, a long one a slight."""

DECLINE_ALPHA = 0.001
"""For one night, over all windows and arms. It is small because the test is repeated every night."""


class Decline(Record):
    """A downward trend in one arm's solve rate."""

    arm: str
    nights: int
    first: float
    """The mean solve rate in the first third of those nights."""
    last: float
    """The same in the last third."""
    p_value: float


def decline_p(rates: Floats) -> Floats:
    """The one-sided p-value against no trend, with nights along the last axis. Ties make it conservative."""
    nights = rates.shape[-1]
    earlier, later = np.triu_indices(nights, 1)
    falls = np.sign(np.round(rates[..., earlier] - rates[..., later], 9)).sum(axis=-1)
    p_values: Floats = ndtr(-(falls - 1) / np.sqrt(nights * (nights - 1) * (2 * nights + 5) / 18))
    return p_values


def window_sizes(nights: int) -> list[int]:
    """The windows that a history of this length has. One that is not yet full is tested as far as it goes."""
    return sorted({min(size, nights) for size in WINDOWS}) if nights >= WINDOWS[0] else []


def find_decline(arm: str, rates: Floats, tolerance: float, alpha: float) -> Decline | None:
    """The largest significant decline that ends with the last night, if it is beyond the tolerance."""
    found = []
    for size in window_sizes(len(rates)):
        window, third = rates[-size:], size // 3
        first, last, p_value = window[:third].mean(), window[-third:].mean(), float(decline_p(window))
        if p_value <= alpha / len(WINDOWS) and first - last > tolerance:
            found.append(Decline(arm=arm, nights=size, first=first, last=last, p_value=p_value))
    return max(found, key=lambda decline: decline.first - decline.last, default=None)
