"""The regression gate: tests whether a run is worse than its baseline by more than a tolerance.

Pass rates get a one-sided exact permutation test, and cost a one-sided paired t-test on logarithms. The
significance level is split among arms and among checks (the Bonferroni correction), so that a run with no
regression fails with a probability of at most 5%.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log1p
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.analysis.baseline import Results, run_name
from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.estimators import ALPHA, Floats
from scaffoldbench.analysis.pairing import (
    CauseChange,
    Flip,
    LeftOut,
    Paired,
    Pairing,
    counterparts,
    what_differed,
)
from scaffoldbench.analysis.sequential import EARLY_ALPHA, anytime_valid_p
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.significance import stratified_permutation_p, t_test_p
from scaffoldbench.errors import InputError
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo

Status = Literal["passed", "regressed", "incomplete"]
Metric = Literal["solve_rate", "pass_hat_k", "cost", "tokens"]

# Shares of an arm's significance level. A tenth is left unused, since the t-test of cost is not exact.
_RATES_ALPHA_SHARE = 0.8
_COST_ALPHA_SHARE = 0.1
_PASS_HAT_K_ALPHA_SHARE = 0.25
"""A fraction of the rates' share. Small, since a drop in Pass^k nearly always lowers the solve rate too."""

_SPEND_METRICS = ("cost", "tokens")
_MAX_COST_CULPRITS = 10
_ROUNDING = 1e-9


class GateCheck(Record):
    """The result of testing one metric of one arm."""

    metric: Metric
    k: int
    baseline: float
    candidate: float
    p_value: float | None
    """One-sided, against a loss within the tolerance. `None` for a built-in model, which has no noise."""
    level: float
    """The significance level: the check fails at this p-value or below."""
    regressed: bool
    culprits: list[str]
    """If the check failed, the tasks that got worse, the largest change first."""

    @property
    def is_spend(self) -> bool:
        return self.metric in _SPEND_METRICS


class ArmGate(Record):
    """The gate's result for one arm."""

    arm: str
    status: Status
    tasks: int
    checks: list[GateCheck]
    missing: list[str]
    """The reasons why there is too little data for the arm to pass."""
    smallest_drop: float | None
    """The smallest drop in solve rate that would have failed. `None` if none would, or it did not pass."""
    fell: list[Flip]
    causes: list[CauseChange]
    built_in_model: str | None
    usage_estimated: bool
    cache_rate_guessed: bool
    differences: list[str]
    left_out: list[LeftOut]
    trials_not_counted: int


class GateResult(Record):
    """The gate's result for a run, as `gate --json` prints it."""

    status: Status
    run: str
    baseline: tuple[str, ...]
    rules: GateRules
    arms: list[ArmGate]
    arms_missing: list[str]
    """In the baseline, and not in the run."""
    arms_not_gated: list[str]
    """In the run, and not in the baseline."""
    stopped_early: str | None
    warnings: list[str]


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
    beyond_tolerance: NDArray[np.bool]

    @property
    def alarm(self) -> NDArray[np.bool]:
        return self.beyond_tolerance & (self.p_value <= self.level)


def gate(run: Run, baseline: Results, rules: GateRules) -> GateResult:
    """Test each arm of a run against the same arm in the baseline."""
    require_comparable_models(run.manifest.arms, baseline)
    candidate = Results.of(run)
    pairs = counterparts([arm.info for arm in baseline.arms], run.manifest.arms)
    pairings = [Pairing.of(baseline.arms[old], candidate.arms[new]) for old, new in pairs]
    arms = [_gate_arm(pairing, baseline, candidate, rules, _alpha(run) / len(pairs)) for pairing in pairings]
    absent = [arm.info.label for index, arm in enumerate(baseline.arms) if index not in dict(pairs)]
    gated = {new for _, new in pairs}
    compared = {task_id for pairing in pairings for task_id in pairing.task_ids}
    statuses = {arm.status for arm in arms}
    return GateResult(
        status=_status("regressed" in statuses, "incomplete" in statuses or bool(absent)),
        run=run_name(run),
        baseline=baseline.runs,
        rules=rules,
        arms=arms,
        arms_missing=absent,
        arms_not_gated=[arm.info.label for index, arm in enumerate(candidate.arms) if index not in gated],
        stopped_early=(run.manifest.stopped_early or {}).get("conclusion"),
        warnings=chosen_warning(compared, (*baseline.chosen_by_id, *candidate.chosen_by_id)),
    )


def require_comparable_models(arms: Sequence[ArmInfo], baseline: Results) -> None:
    """Raise if one side used a real model and the other only built-in ones, as after a missing API key."""
    stored = [arm.info for arm in baseline.arms]
    ours, theirs = ({arm.measures_model for arm in side} for side in (arms, stored))
    if True in theirs and True not in ours:
        raise InputError(
            f"This run uses the built-in `{arms[0].model or arms[0].label}`, which measures no model, and "
            "its baseline is a real model's. Set the API key, or name the model with --model."
        )
    if True in ours and True not in theirs:
        raise InputError(
            f"The baseline used the built-in `{stored[0].model or stored[0].label}`, which measures no "
            "model, and this run used a real one. Delete the baseline, then set it from a real model's run."
        )


def final_checks(paired: Paired, rules: GateRules, alpha: float) -> Iterator[HypothesisTest]:
    """The tests for a finished run, solve rate first. Their significance levels sum to less than `alpha`."""
    part = _PASS_HAT_K_ALPHA_SHARE if paired.k > 1 else 0
    yield _rate_check(paired, 1, rules, alpha * _RATES_ALPHA_SHARE * (1 - part))
    if part:
        yield _rate_check(paired.having(paired.k), paired.k, rules, alpha * _RATES_ALPHA_SHARE * part)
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


def _rate_check(paired: Paired, k: int, rules: GateRules, level: float) -> HypothesisTest:
    old, new, tolerance = paired.baseline, paired.candidate, rules.tolerance / 100
    metric: Metric = "solve_rate" if k == 1 else "pass_hat_k"
    p_value = stratified_permutation_p((old.attempts, new.attempts), (old.solved, new.solved), k, tolerance)
    beyond = -paired.gains(k).mean(axis=-1) > tolerance + _ROUNDING
    return HypothesisTest(metric, k, old.rates(k), new.rates(k), p_value, level, beyond)


def _alpha(run: Run) -> float:
    if run.manifest.stopped_early:
        return EARLY_ALPHA
    # Early stopping spends its share of the significance level even if the run did not stop.
    return ALPHA - EARLY_ALPHA if run.manifest.experiment.get("early_stop") else ALPHA


def _gate_arm(
    pairing: Pairing, baseline: Results, candidate: Results, rules: GateRules, alpha: float
) -> ArmGate:
    paired, arm = pairing.numbers, pairing.candidate.info
    run_checks = early_checks if candidate.stopped_early else final_checks
    checks = (
        [_check(found, pairing) for found in run_checks(paired, rules, alpha)] if pairing.task_ids else []
    )
    missing = (
        ["the run stopped early"] if candidate.stopped_early else list(_reasons_incomplete(pairing, rules))
    )
    status = _status(any(check.regressed for check in checks), bool(missing))
    return ArmGate(
        arm=arm.label,
        status=status,
        tasks=len(pairing.task_ids),
        checks=checks,
        missing=missing,
        smallest_drop=_smallest_drop(paired, rules, alpha, arm) if status == "passed" else None,
        fell=pairing.flips(-1),
        causes=pairing.cause_changes(),
        built_in_model=None if arm.measures_model else arm.model or arm.label,
        usage_estimated=pairing.usage_estimated,
        cache_rate_guessed=pairing.cache_rate_guessed,
        differences=what_differed(baseline, candidate, pairing),
        left_out=pairing.left_out,
        trials_not_counted=pairing.candidate.not_counted,
    )


def _status(regressed: bool, incomplete: bool) -> Status:
    return "regressed" if regressed else "incomplete" if incomplete else "passed"


def _fails(test: HypothesisTest, arm: ArmInfo) -> bool:
    return bool(test.alarm if arm.measures_model else test.beyond_tolerance)


def _check(test: HypothesisTest, pairing: Pairing) -> GateCheck:
    arm = pairing.candidate.info
    regressed = _fails(test, arm)
    culprits = []
    if regressed and test.metric in _SPEND_METRICS:
        rises = test.candidate - test.baseline
        culprits = [pairing.task_ids[i] for i in np.argsort(-rises)[:_MAX_COST_CULPRITS] if rises[i] > 0]
    elif regressed:
        culprits = [flip.task_id for flip in pairing.flips(-1)]
    return GateCheck(
        metric=test.metric,
        k=test.k,
        baseline=test.baseline.mean(),
        candidate=test.candidate.mean(),
        p_value=float(test.p_value) if arm.measures_model else None,
        level=test.level,
        regressed=regressed,
        culprits=culprits,
    )


def _reasons_incomplete(pairing: Pairing, rules: GateRules) -> Iterator[str]:
    ungraded = pairing.candidate.not_counted
    planned = ungraded + sum(task.attempts for task in pairing.candidate.tasks.values())
    if ungraded * 100 > planned * rules.max_missing:
        yield f"{ungraded:,} of {planned:,} trials have no verdict"
    expected, paired = len(pairing.baseline.tasks), len(pairing.task_ids)
    if not paired or (expected - paired) * 100 > expected * rules.max_missing:
        yield f"only {paired:,} of the baseline's {expected:,} tasks can be compared"


def _smallest_drop(paired: Paired, rules: GateRules, alpha: float, arm: ArmInfo) -> float | None:
    """Turn the run's passes into failures, in a seeded order, until the solve rate's check fails."""
    solved = paired.candidate.solved
    passes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(solved)), solved))

    def after_losing(lost: int) -> HypothesisTest:
        fewer = replace(paired.candidate, solved=solved - np.bincount(passes[:lost], minlength=len(solved)))
        return next(final_checks(replace(paired, candidate=fewer), rules, alpha))

    fewest = bisect_left(range(len(passes) + 1), True, key=lambda lost: _fails(after_losing(lost), arm))
    if fewest > len(passes):
        return None
    test = after_losing(fewest)
    return float((test.baseline - test.candidate).mean())
