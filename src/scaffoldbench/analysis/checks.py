"""The gate's tests of one arm: solve rate, Pass^k and cost, and the value at which each would fail.

Pass rates get a one-sided exact permutation test, and cost a one-sided paired t-test on logarithms. The
significance level is split among the checks (the Bonferroni correction).
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from math import exp, log1p
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.analysis.estimators import Floats
from scaffoldbench.analysis.pairing import Paired, Side, Spend
from scaffoldbench.analysis.sequential import anytime_valid_p
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.significance import stratified_permutation_p, t_test_p

Metric = Literal["solve_rate", "pass_hat_k", "cost", "tokens"]
Flags = NDArray[np.bool]

SPEND_METRICS = ("cost", "tokens")

# Shares of an arm's significance level. A tenth is left unused, since the t-test of cost is not exact.
_RATES_ALPHA_SHARE = 0.8
_COST_ALPHA_SHARE = 0.1
_PASS_HAT_K_ALPHA_SHARE = 0.25
"""A fraction of the rates' share. Small, since a drop in Pass^k nearly always lowers the solve rate too."""

_ROUNDING = 1e-9
# The threshold of cost is sought among factors from 1/1,000 to 1,000, which are 0.01% apart.
_LOG_FACTOR_STEP = 1e-4
_LOG_FACTOR_STEPS = range(-69_000, 69_001)


@dataclass(frozen=True)
class HypothesisTest:
    """The test of one metric, for one run or for an array of simulated runs."""

    metric: Metric
    k: int
    baseline: Floats
    """The metric's value for each task."""
    candidate: Floats
    p_value: Floats
    level: float
    beyond_tolerance: Flags

    @property
    def alarm(self) -> Flags:
        return self.beyond_tolerance & (self.p_value <= self.level)


Tests = Callable[[Side], Iterable[HypothesisTest]]
"""An arm's tests, as a function of the candidate's numbers."""


def final_checks(
    paired: Paired, rules: GateRules, alpha: float, k: int | None = None
) -> Iterator[HypothesisTest]:
    """The tests for a finished run, solve rate first. Their significance levels sum to less than `alpha`.

    Pass^k is tested at the k that both sides have, or at `k` if that is less.
    """
    k = min(k or paired.k, paired.k)
    part = _PASS_HAT_K_ALPHA_SHARE if k > 1 else 0
    yield _rate_check(paired, 1, rules, alpha * _RATES_ALPHA_SHARE * (1 - part))
    if part:
        yield _rate_check(paired.having(k), k, rules, alpha * _RATES_ALPHA_SHARE * part)
    measure = paired.first_known("private_cost", "cost", "tokens")
    if measure and len(paired.baseline.attempts) > 1:
        metric: Metric = "tokens" if measure == "tokens" else "cost"
        old, new = paired.baseline.spend[measure], paired.candidate.spend[measure]
        allowed = rules.cost_tolerance / 100
        # On logarithms, since costs are skewed and a few expensive tasks would otherwise dominate.
        p_value = t_test_p(new.log_mean - old.log_mean - log1p(allowed))
        beyond = new.mean.mean(axis=-1) > old.mean.mean(axis=-1) * (1 + allowed + _ROUNDING)
        yield HypothesisTest(metric, 1, old.mean, new.mean, p_value, alpha * _COST_ALPHA_SHARE, beyond)


def early_checks(paired: Paired, rules: GateRules, alpha: float) -> Iterator[HypothesisTest]:
    """The test for a run that stopped early: an anytime-valid test of the solve rate."""
    p_value = anytime_valid_p(-paired.gains(), rules.tolerance / 100)[..., -1]
    rates = paired.baseline.rates(), paired.candidate.rates()
    yield HypothesisTest("solve_rate", 1, *rates, p_value, alpha, p_value < 1)


def matching(tests: Iterable[HypothesisTest], metric: Metric) -> HypothesisTest | None:
    """The test of this metric. Cost and tokens stand in for each other."""
    kinds = SPEND_METRICS if metric in SPEND_METRICS else (metric,)
    return next((test for test in tests if test.metric in kinds), None)


def threshold(side: Side, tests: Tests, metric: Metric) -> float | None:
    """The best value of a metric at which its test fails, or `None` if it fails at none.

    `side` is made better or worse until the result changes. For a rate, passes are lost in a seeded order,
    and regained first where the rate fell most. For cost, every trial's is scaled alike.
    """
    solve_rate = next(iter(tests(side)))
    falls = solve_rate.baseline - solve_rate.candidate
    steps, after = _scaling(side) if metric in SPEND_METRICS else _losing_passes(side, falls)

    def test_at(step: int) -> HypothesisTest:
        return next(test for test in tests(after(step)) if test.metric == metric)

    first = bisect_left(steps, True, key=lambda step: bool(test_at(step).alarm))
    return float(test_at(steps[first]).candidate.mean()) if first < len(steps) else None


def _losing_passes(side: Side, falls: Floats) -> tuple[range, Callable[[int], Side]]:
    """From all attempts passing, through the side as it is, to none."""
    tasks, random = np.arange(len(side.solved)), np.random.default_rng(0)
    passes = random.permutation(np.repeat(tasks, side.solved))
    failures = random.permutation(np.repeat(tasks, side.attempts - side.solved))
    order = np.concatenate([failures[np.argsort(falls[failures], kind="stable")], passes])

    def after(lost: int) -> Side:
        return replace(side, solved=side.attempts - np.bincount(order[:lost], minlength=len(tasks)))

    return range(len(order) + 1), after


def _scaling(side: Side) -> tuple[range, Callable[[int], Side]]:
    def after(step: int) -> Side:
        log = step * _LOG_FACTOR_STEP
        spend = {key: Spend(old.mean * exp(log), old.log_mean + log) for key, old in side.spend.items()}
        return replace(side, spend=spend)

    return _LOG_FACTOR_STEPS, after


def _rate_check(paired: Paired, k: int, rules: GateRules, level: float) -> HypothesisTest:
    old, new, tolerance = paired.baseline, paired.candidate, rules.tolerance / 100
    metric: Metric = "solve_rate" if k == 1 else "pass_hat_k"
    p_value = stratified_permutation_p((old.attempts, new.attempts), (old.solved, new.solved), k, tolerance)
    beyond = -paired.gains(k).mean(axis=-1) > tolerance + _ROUNDING
    return HypothesisTest(metric, k, old.rates(k), new.rates(k), p_value, level, beyond)
