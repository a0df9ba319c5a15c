"""The Rasch model, in which a system passes a task with the chance `expit(ability - difficulty)`.

Arrays have a row for each system and a column for each task. A cell with no result has a weight of 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, softmax

from scaffoldbench.analysis.estimators import Floats

_PRIOR_VARIANCE = 9.0
"""Of abilities and difficulties. It keeps them finite where everything passed or everything failed."""
_ITERATIONS = 100
_GRID = np.linspace(-12, 12, 97)


class Fit(NamedTuple):
    """The most probable abilities and difficulties."""

    ability: Floats
    ability_error: Floats
    difficulty: Floats

    def chance(self, ability: float) -> Floats:
        """That a system of this ability passes each task."""
        chances: Floats = expit(ability - self.difficulty)
        return chances

    def solve_rate(self, ability: float) -> float:
        """The share of all the tasks that a system of this ability is expected to pass."""
        return float(self.chance(ability).mean())

    def ability_at(self, solve_rate: float) -> float:
        return float(brentq(lambda ability: self.solve_rate(ability) - solve_rate, -100, 100))


def fit(rates: Floats, weights: Floats) -> Fit:
    """Take Newton steps on the abilities and on the difficulties in turn."""
    ability, difficulty = np.zeros(len(rates)), np.zeros(rates.shape[1])

    def derivatives(axis: int) -> tuple[Floats, Floats]:
        chance = expit(ability[:, None] - difficulty)
        curvature = (weights * chance * (1 - chance)).sum(axis) + 1 / _PRIOR_VARIANCE
        return (weights * (rates - chance)).sum(axis), curvature

    for _ in range(_ITERATIONS):
        slope, curvature = derivatives(1)
        ability += np.clip((slope - ability / _PRIOR_VARIANCE) / curvature, -1, 1)
        slope, curvature = derivatives(0)
        difficulty -= np.clip((slope + difficulty / _PRIOR_VARIANCE) / curvature, -1, 1)
    return Fit(ability, derivatives(1)[1] ** -0.5, difficulty)


def information(rates: Floats, weights: Floats, ability: Floats, target: float) -> Floats:
    """Each task's Fisher information at the ability `target`, averaged over its possible difficulties.

    The average keeps a task with few results from looking as informative as one that is known to be.
    """
    margin = ability[:, None] - _GRID
    likelihood = (weights * rates).T @ log_expit(margin) + (weights * (1 - rates)).T @ log_expit(-margin)
    posterior = softmax(likelihood - _GRID**2 / (2 * _PRIOR_VARIANCE), axis=1)
    chance = expit(target - _GRID)
    expected: Floats = posterior @ (chance * (1 - chance))
    return expected
