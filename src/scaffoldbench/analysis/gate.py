"""The regression gate: tests whether a run is worse than its baseline by more than a tolerance.

The significance level is split among the arms (the Bonferroni correction), so that a run with no regression
fails with a probability of at most 5%. `checks.py` has the tests, and `confirmation.py` those of reruns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from scaffoldbench.analysis.baseline import Results, run_name
from scaffoldbench.analysis.checks import (
    SPEND_METRICS,
    HypothesisTest,
    Tests,
    early_checks,
    final_checks,
    matching,
    threshold,
)
from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.confirmed_arm import ConfirmedArm
from scaffoldbench.analysis.estimators import ALPHA
from scaffoldbench.analysis.gate_result import ArmGate, Confirmation, GateCheck, GateResult, Status
from scaffoldbench.analysis.pairing import Pairing, Side, counterparts, what_differed
from scaffoldbench.analysis.reruns import Reruns
from scaffoldbench.analysis.sequential import EARLY_ALPHA
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import some
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo

_MAX_COST_CULPRITS = 10


def gate(run: Run, baseline: Results, rules: GateRules) -> GateResult:
    """Test each arm of a run against the same arm in the baseline, with the reruns that its folder holds."""
    require_comparable_models(run.manifest.arms, baseline)
    candidate, reruns = Results.of(run), Reruns.load(run.path)
    pairings = pair_arms(baseline, candidate)
    controls = reruns.controls_for(baseline) if rules.confirm_cost_usd else {}
    arms = []
    for pairing in pairings:
        arm_id, confirmed = pairing.candidate.info.id, None
        if arm_id in controls and pairing.task_ids:
            attempts = rules.rerun_attempts(run.manifest.k)
            confirmed = ConfirmedArm(pairing, controls[arm_id], reruns.of_arm(arm_id), rules, attempts)
        arms.append(_gate_arm(pairing, baseline, candidate, rules, _alpha(run) / len(pairings), confirmed))
    absent = [arm.info.label for arm in baseline.arms if all(arm is not p.baseline for p in pairings)]
    compared = {task_id for pairing in pairings for task_id in pairing.task_ids}
    statuses = {arm.status for arm in arms}
    return GateResult(
        status=_status("regressed" in statuses, "incomplete" in statuses or bool(absent)),
        run=run_name(run),
        trial_lines=len(run.lines),
        baseline=baseline.runs,
        rules=rules,
        arms=arms,
        arms_missing=absent,
        arms_not_gated=[a.info.label for a in candidate.arms if all(a is not p.candidate for p in pairings)],
        stopped_early=(run.manifest.stopped_early or {}).get("conclusion"),
        warnings=[
            *chosen_warning(compared, (*baseline.chosen_by_id, *candidate.chosen_by_id)),
            *_baseline_warnings(baseline, reruns),
        ],
        spend=reruns.spend(run),
    )


def pair_arms(baseline: Results, candidate: Results) -> list[Pairing]:
    pairs = counterparts([arm.info for arm in baseline.arms], [arm.info for arm in candidate.arms])
    return [Pairing.of(baseline.arms[old], candidate.arms[new]) for old, new in pairs]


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


def reasons_incomplete(pairing: Pairing, rules: GateRules) -> Iterator[str]:
    ungraded = pairing.candidate.not_counted
    planned = ungraded + pairing.candidate.graded
    if ungraded * 100 > planned * rules.max_missing:
        yield f"{ungraded:,} of {planned:,} trials have no verdict"
    expected, paired = len(pairing.baseline.tasks), len(pairing.task_ids)
    if not paired or (expected - paired) * 100 > expected * rules.max_missing:
        yield f"only {paired:,} of the baseline's {expected:,} tasks can be compared"


def _alpha(run: Run) -> float:
    if run.manifest.stopped_early:
        return EARLY_ALPHA
    # Early stopping spends its share of the significance level even if the run did not stop.
    return ALPHA - EARLY_ALPHA if run.manifest.experiment.get("early_stop") else ALPHA


def _baseline_warnings(baseline: Results, reruns: Reruns) -> Iterator[str]:
    if baseline.regressed_runs:
        yield (
            f"The baseline includes {some(baseline.regressed_runs)}, which had regressed, so a like "
            "regression may pass. Set it again with `baseline --skip-regressed`."
        )
    if reruns.controls and reruns.controls.baseline != baseline.runs:
        yield "This night was confirmed against another baseline, so only its own trials decide here."


def _gate_arm(
    pairing: Pairing,
    baseline: Results,
    candidate: Results,
    rules: GateRules,
    alpha: float,
    confirmed: ConfirmedArm | None,
) -> ArmGate:
    arm, stopped_early = pairing.candidate.info, candidate.stopped_early
    tests = confirmed.screen if confirmed else _own_tests(pairing, rules, alpha, stopped_early)
    confirmation = confirmed.result(alpha) if confirmed else None
    evidence = confirmed.with_all_trials() if confirmed and confirmation and confirmation.checks else pairing
    found = tests(pairing.numbers.candidate) if pairing.task_ids else ()
    checks = [_check(test, tests, pairing, evidence, confirmation) for test in found]
    missing = ["the run stopped early"] if stopped_early else list(reasons_incomplete(pairing, rules))
    lacks_only_reruns = False
    if confirmed and confirmed.shortfall and not missing:
        missing, lacks_only_reruns = [confirmed.shortfall], True
    status = _status(any(check.regressed for check in checks), bool(missing))
    fails_at = checks[0].threshold if status == "passed" and not confirmed else None
    return ArmGate(
        arm=arm.label,
        status=status,
        tasks=len(pairing.task_ids),
        checks=checks,
        missing=missing,
        lacks_only_reruns=lacks_only_reruns,
        smallest_drop=None if fails_at is None else checks[0].baseline - fails_at,
        fell=evidence.flips(-1),
        causes=evidence.cause_changes(),
        built_in_model=None if arm.measures_model else arm.model or arm.label,
        usage_estimated=pairing.usage_estimated,
        cache_rate_guessed=pairing.cache_rate_guessed,
        differences=what_differed(baseline, candidate, pairing),
        left_out=pairing.left_out,
        trials_not_counted=pairing.candidate.not_counted,
        confirmation=confirmation,
    )


def _status(regressed: bool, incomplete: bool) -> Status:
    return "regressed" if regressed else "incomplete" if incomplete else "passed"


def _own_tests(pairing: Pairing, rules: GateRules, alpha: float, stopped_early: bool) -> Tests:
    """The tests of an arm whose own trials decide."""
    run_checks = early_checks if stopped_early else final_checks

    def tests(side: Side) -> Iterator[HypothesisTest]:
        for test in run_checks(replace(pairing.numbers, candidate=side), rules, alpha):
            # A built-in model has no noise, so whatever is beyond the tolerance fails.
            yield test if pairing.candidate.info.measures_model else replace(test, p_value=np.zeros(()))

    return tests


def _check(
    test: HypothesisTest, tests: Tests, pairing: Pairing, evidence: Pairing, confirmation: Confirmation | None
) -> GateCheck:
    regressed, is_spend = bool(test.alarm), test.metric in SPEND_METRICS
    if confirmation:
        again = (c for c in confirmation.checks if matching([test], c.metric))
        regressed = any(check.regressed for check in again)
    culprits = []
    if regressed and is_spend:
        rises = test.candidate - test.baseline
        culprits = [pairing.task_ids[i] for i in np.argsort(-rises)[:_MAX_COST_CULPRITS] if rises[i] > 0]
    elif regressed:
        culprits = [flip.task_id for flip in evidence.flips(-1)]
    return GateCheck(
        metric=test.metric,
        k=test.k,
        baseline=test.baseline.mean(),
        candidate=test.candidate.mean(),
        p_value=float(test.p_value) if pairing.candidate.info.measures_model else None,
        level=test.level,
        regressed=regressed,
        culprits=culprits,
        threshold=threshold(pairing.numbers.candidate, tests, test.metric),
        only_tasks=len(test.baseline) if len(test.baseline) < len(pairing.task_ids) else None,
        suspect=bool(confirmation and test.alarm),
    )
