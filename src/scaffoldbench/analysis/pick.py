"""Picks the tasks that best tell apart systems of one strength, for their cost. See docs/picking.md."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from scaffoldbench.analysis import item_response
from scaffoldbench.analysis.estimators import Floats
from scaffoldbench.analysis.history import History
from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash

BANDWIDTH = 2.0
"""In logits. A system this far from the strength in question counts 0.6 times as much as one at it."""

_REPEAT_CORRELATION = 0.5
"""Attempts of one system at one task are alike, so any number of them is worth under two systems."""
_NEVER_SOLVED = 0.5
"""Discounts a task that no system has passed, since it may be broken."""
_FAILURE_COST = 2.4
"""What a task that every system fails is assumed to cost, against one that every system passes."""
_CHEAPEST = 0.5
"""Of the mean cost. A cheap task still takes a place in the list, so it must be informative too."""


@dataclass(frozen=True)
class Pick:
    """The chosen tasks, best first, and what the choice rests on."""

    ids: list[str]
    candidates: int
    solve_rate: float
    """The strength in question, as the expected pass@1 on all the tasks of the history."""
    nearest: str
    near_systems: float
    """How many systems within a logit of that strength ran a chosen task, on average."""
    information_share: float
    cost_share: float
    """This and `information_share` are estimated shares of all the candidates'."""
    has_costs: bool


def pick(
    history: History,
    size: int,
    *,
    like: Sequence[str] = (),
    solve_rate: float | None = None,
    among: Collection[str] | None = None,
    bandwidth: float = BANDWIDTH,
) -> Pick:
    """The strength in question is that of the systems `like`, or else `solve_rate`, or else the highest."""
    candidates = [index for index, task in enumerate(history.tasks) if among is None or task in among]
    if size > len(candidates):
        raise InputError(
            f"--size is {size:,}, but these runs have a verdict on only {len(candidates):,} "
            f"{'tasks' if among is None else 'of those tasks'}. Pick fewer, or name more runs."
        )
    rates = history.rates
    weights = history.attempts / (1 + _REPEAT_CORRELATION * (history.attempts - 1))
    model = item_response.fit(rates, weights)
    target = _target(history, model, like, solve_rate)
    # Which tasks are hard changes as systems get stronger, so those near the target count for more.
    distance = ((model.ability - target) / bandwidth) ** 2 / 2
    nearness = np.exp(distance.min() - distance)[:, None]
    value = item_response.information(rates, weights * nearness, model.ability, target)
    value *= np.where(history.solved.any(axis=0), 1, _NEVER_SOLVED)
    cost = _relative_cost(history, model, weights * nearness)
    # Rounded, so that like tasks tie on every machine. A hash then favours no repository.
    worth = np.round(value / np.maximum(cost / cost[candidates].mean(), _CHEAPEST), 9)
    chosen = sorted(candidates, key=lambda index: (-worth[index], content_hash(history.tasks[index])))[:size]
    return Pick(
        ids=[history.tasks[index] for index in chosen],
        candidates=len(candidates),
        solve_rate=model.solve_rate(target),
        nearest=history.systems[int(distance.argmin())],
        near_systems=float(
            (history.attempts[abs(model.ability - target) <= 1][:, chosen] > 0).sum(axis=0).mean()
        ),
        information_share=value[chosen].sum() / value[candidates].sum(),
        cost_share=cost[chosen].sum() / cost[candidates].sum(),
        has_costs=bool(history.spend.any()),
    )


def _target(
    history: History, model: item_response.Fit, like: Sequence[str], solve_rate: float | None
) -> float:
    for label in like:
        if label not in history.systems:
            raise InputError(
                f"--like: no arm `{label}` has a graded trial. {suggest(label, history.systems)}"
            )
    if like:
        return float(model.ability[[label in like for label in history.systems]].mean())
    if solve_rate is not None:
        return model.ability_at(solve_rate)
    # By a lower bound, or an arm that passed its only few tasks would be the strongest.
    return float(model.ability[(model.ability - 2 * model.ability_error).argmax()])


def _relative_cost(history: History, model: item_response.Fit, weights: Floats) -> Floats:
    """Each task's expected cost. Its difficulty gives a first guess, which weighs as much as one system."""
    failure_rate = np.array([1 - model.chance(ability) for ability in model.ability]).mean(axis=0)
    guess: Floats = _FAILURE_COST**failure_rate
    known = history.spend > 0
    cost, weights = guess, weights * known
    # Systems have their own prices and may have run different tasks, so their scales are fitted in turn.
    for _ in range(10):
        scale = history.spend.sum(axis=1) / np.maximum(known @ cost, 1e-12)
        relative = history.spend / np.where(scale > 0, scale, 1)[:, None]
        cost = (guess + (weights * relative).sum(axis=0)) / (1 + weights.sum(axis=0))
    return cost
