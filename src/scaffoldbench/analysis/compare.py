"""Paired comparison of arms: differences in pass rate and cost, with confidence intervals and p-values."""

from collections.abc import Sequence
from typing import Literal

from scaffoldbench.analysis.baseline import ArmResults, Measure, Results
from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.estimators import (
    ALPHA,
    Floats,
    mean_confidence_interval,
    non_inferiority_p,
    ratio_difference_interval,
)
from scaffoldbench.analysis.pairing import (
    CauseChange,
    Flip,
    LeftOut,
    Paired,
    Pairing,
    counterparts,
    what_differed,
)
from scaffoldbench.analysis.power import more_tasks_needed
from scaffoldbench.analysis.sequential import anytime_valid_p, confidence_sequence
from scaffoldbench.analysis.significance import holm_correction, mcnemar_p, sign_flip_p
from scaffoldbench.errors import InputError
from scaffoldbench.record.base import Record

Decision = Literal["better", "worse", "no_worse", "undecided"]
Test = Literal["exact McNemar", "sign-flip", "anytime-valid betting"]

MIN_TARGET_EFFECT = 0.02
"""The smallest effect that a sample size is suggested for. An exact tie would need infinitely many tasks."""

MIN_TASKS_FOR_SPEND = 5
"""With fewer, a change in tokens or cost gets no confidence interval."""

_WIDEST_USEFUL = 20
"""An interval wider than this many times the larger figure says nothing, as when few tasks were solved."""


class MetricChange(Record):
    """One metric in both arms, with the difference and its 95% confidence interval."""

    baseline: float
    candidate: float
    delta: float
    ci: tuple[float, float] | None


class Comparison(Record):
    """A candidate arm compared with a baseline arm, on the tasks that both have results for."""

    baseline: str
    candidate: str
    tasks: int
    delta: float
    ci: tuple[float, float]
    p_value: float
    p_adjusted: float
    """After the Holm correction for all the comparisons made."""
    verdict: Decision
    """`no_worse` means non-inferior: a loss of the margin or more was rejected."""
    conclusion: str
    test: Test
    tasks_needed: int | None
    """If undecided, how many more tasks would give 80% power."""
    pass_at_1: MetricChange
    k: int
    pass_hat_k: MetricChange | None
    tokens_per_solved: MetricChange | None
    cost_basis: Measure | None
    """The measure of the next two fields: `private_cost` if both arms have it, else the billed `cost`."""
    cost_per_solved_usd: MetricChange | None
    cost_per_trial_usd: MetricChange | None
    billed_cost_per_solved_usd: MetricChange | None
    usage_estimated: bool
    cache_rate_guessed: bool
    gained: list[Flip]
    lost: list[Flip]
    causes: list[CauseChange]
    built_in_models: list[str]
    same_models: bool
    differences: list[str]
    """Other settings that differed, when two runs are compared."""
    left_out: list[LeftOut]
    trials_not_counted: tuple[int, int]
    """Planned trials with no verdict, in the baseline and in the candidate."""
    warnings: list[str]


class Comparisons(Record):
    """The result of `compare`, as `compare --json` prints it."""

    comparisons: list[Comparison]
    margin: float | None
    """The non-inferiority margin, in percentage points."""
    arms_left_out: list[str]
    warnings: list[str]
    """Those of all the comparisons."""


def compare(
    first: Results,
    second: Results | None = None,
    *,
    baseline_arm: str | None = None,
    margin: float | None = None,
) -> Comparisons:
    """Compare a run's arms with its baseline arm, or the arms of `second` with the same arms of `first`."""
    pairings, arms_left_out = _pairings(first, second, baseline_arm)
    stopped = first.stopped_early or bool(second and second.stopped_early)
    tests = [_significance_test(pairing.numbers, stopped) for pairing in pairings]
    adjusted = holm_correction([p_value for _, p_value in tests])
    non_inferiority = holm_correction(
        [_non_inferiority_p(pairing.numbers.gains(), margin, stopped) for pairing in pairings]
    )
    chosen = (*first.chosen_by_id, *(second.chosen_by_id if second else ()))
    comparisons = []
    for pairing, (test, p_value), p_adjusted, p_non_inferior in zip(
        pairings, tests, adjusted, non_inferiority, strict=True
    ):
        paired, arms = pairing.numbers, (pairing.baseline, pairing.candidate)
        gains = paired.gains()
        ci = confidence_sequence(gains) if stopped else _confidence_interval(gains)
        rate = _rate_change(paired, 1, stopped).model_copy(update={"ci": ci})
        verdict = _verdict(rate.delta, p_adjusted, p_non_inferior)
        effect = _target_effect(rate.delta, margin)
        needed = more_tasks_needed(gains, effect, ALPHA / len(pairings)) if verdict == "undecided" else None
        basis = paired.first_known("private_cost", "cost")
        guessed = pairing.cache_rate_guessed
        per_trial = _spend_change(paired, basis, stopped, per_solved=False)
        comparisons.append(
            Comparison(
                baseline=pairing.baseline.info.label,
                candidate=pairing.candidate.info.label,
                tasks=len(gains),
                delta=rate.delta,
                ci=ci,
                p_value=p_value,
                p_adjusted=p_adjusted,
                verdict=verdict,
                conclusion=_conclusion(verdict, rate.delta, margin, needed, per_trial, guessed),
                test=test,
                tasks_needed=needed,
                pass_at_1=rate,
                k=paired.k,
                pass_hat_k=_rate_change(paired, paired.k, stopped) if paired.k > 1 else None,
                tokens_per_solved=_spend_change(paired, paired.first_known("tokens"), stopped),
                cost_basis=basis,
                cost_per_solved_usd=_spend_change(paired, basis, stopped),
                cost_per_trial_usd=per_trial,
                billed_cost_per_solved_usd=_spend_change(paired, paired.first_known("cost"), stopped),
                usage_estimated=pairing.usage_estimated,
                cache_rate_guessed=guessed,
                gained=pairing.flips(1),
                lost=pairing.flips(-1),
                causes=pairing.cause_changes(),
                built_in_models=[a.info.model or a.info.label for a in arms if not a.info.measures_model],
                same_models=arms[0].info.billed_models == arms[1].info.billed_models,
                differences=what_differed(first, second, pairing) if second else [],
                left_out=pairing.left_out,
                trials_not_counted=(arms[0].not_counted, arms[1].not_counted),
                warnings=chosen_warning(pairing.task_ids, chosen),
            )
        )
    warnings = list(dict.fromkeys(warning for each in comparisons for warning in each.warnings))
    return Comparisons(comparisons=comparisons, margin=margin, arms_left_out=arms_left_out, warnings=warnings)


def _pairings(first: Results, second: Results | None, label: str | None) -> tuple[list[Pairing], list[str]]:
    if second and label is None:
        positions = counterparts([arm.info for arm in first.arms], [arm.info for arm in second.arms])
        pairs = [(first.arms[old], second.arms[new]) for old, new in positions]
        if not pairs:
            raise InputError(
                f"No arm has the same scaffold, compaction and model in both runs: {_names(first.arms)} "
                f"against {_names(second.arms)}. Name one of the first run's with --baseline-arm."
            )
    else:
        baseline = first.arms[0] if label is None else first.arm(label)
        pairs = [(baseline, arm) for arm in (second or first).arms if arm is not baseline]
        if not pairs:
            raise InputError(
                f"The run has one arm, `{baseline.info.label}`. Name a second run to compare with."
            )
    used = {id(arm) for pair in pairs for arm in pair}
    left_out = [
        f"`{arm.info.label}` of the {which} run: it has no counterpart"
        for which, arms in (("first", first.arms), ("second", second.arms if second else ()))
        for arm in arms
        if id(arm) not in used
    ]
    pairings = [Pairing.of(*pair) for pair in pairs]
    empty = [
        f"`{pairing.candidate.info.label}`: no task has a verdict in both it and its baseline"
        + "".join(f"; {item.why}: {len(item.tasks):,}" for item in pairing.left_out)
        for pairing in pairings
        if not pairing.task_ids
    ]
    if len(empty) == len(pairings):
        raise InputError(f"Nothing can be compared. {empty[0]}. Run both on the same tasks.")
    return [pairing for pairing in pairings if pairing.task_ids], left_out + empty


def _names(arms: Sequence[ArmResults]) -> str:
    return ", ".join(f"({', '.join(filter(None, arm.info.names))})" for arm in arms)


def _significance_test(paired: Paired, stopped: bool) -> tuple[Test, float]:
    """Choose the two-sided test that is valid for the data, and return its name and p-value."""
    gains = paired.gains()
    if stopped:
        one_sided = anytime_valid_p(gains if gains.sum() > 0 else -gains)[-1]
        return "anytime-valid betting", min(1.0, 2 * float(one_sided))
    if paired.baseline.attempts.max() == paired.candidate.attempts.max() == 1:
        return "exact McNemar", float(mcnemar_p(gains))
    return "sign-flip", float(sign_flip_p(gains))


def _non_inferiority_p(gains: Floats, margin: float | None, stopped: bool) -> float:
    """The p-value against a loss of `margin` points or more, doubled to match the two-sided tests."""
    if margin is None:
        return 1.0
    return (
        2 * float(anytime_valid_p(gains, -margin / 100)[-1])
        if stopped
        else non_inferiority_p(gains, -margin / 100)
    )


def _verdict(delta: float, p_differs: float, p_non_inferior: float) -> Decision:
    if p_differs <= ALPHA and delta > 0:
        return "better"
    if p_non_inferior <= ALPHA:
        return "no_worse"
    return "worse" if p_differs <= ALPHA else "undecided"


def _target_effect(delta: float, margin: float | None) -> float:
    """The effect to size the sample for: a difference or non-inferiority, whichever is easier to show."""
    return max(abs(delta), max(margin / 100 + delta, 0.001) if margin else MIN_TARGET_EFFECT)


def _confidence_interval(gains: Floats) -> tuple[float, float]:
    low, high = mean_confidence_interval(gains, least=-1)
    return float(low), float(high)


def _rate_change(paired: Paired, k: int, stopped: bool) -> MetricChange:
    paired = paired.having(k)
    return MetricChange(
        baseline=paired.baseline.rates(k).mean(),
        candidate=paired.candidate.rates(k).mean(),
        # Floating-point error would otherwise show a zero difference with a sign.
        delta=round(paired.gains(k).mean(), 15) + 0.0,
        ci=None if stopped else _confidence_interval(paired.gains(k)),
    )


def _spend_change(
    paired: Paired, measure: Measure | None, stopped: bool, *, per_solved: bool = True
) -> MetricChange | None:
    old, new = paired.baseline, paired.candidate
    if measure is None or (per_solved and not (old.solved.any() and new.solved.any())):
        return None
    spent = old.spend[measure].mean, new.spend[measure].mean
    solved = (old.rates(), new.rates()) if per_solved else None
    was, now = (spent[arm].mean() / (solved[arm].mean() if solved else 1) for arm in (0, 1))
    ci = None
    if len(old.attempts) >= MIN_TASKS_FOR_SPEND and not stopped:
        low, high = ratio_difference_interval(spent, solved)
        ci = (float(low), float(high)) if high - low <= _WIDEST_USEFUL * max(was, now) else None
    return MetricChange(baseline=was, candidate=now, delta=now - was, ci=ci)


def _conclusion(
    verdict: Decision,
    delta: float,
    margin: float | None,
    needed: int | None,
    cost: MetricChange | None,
    guessed: bool,
) -> str:
    points = f"{abs(delta) * 100:.1f} points"
    advice = ""
    if verdict == "undecided":
        finding = f"Cannot tell: about {needed:,} more {'task' if needed == 1 else 'tasks'} needed"
        effect = _target_effect(delta, margin)
        if effect > abs(delta) and margin:
            finding += f" to rule out a loss of {margin:g} points"
        elif effect > abs(delta):
            finding += f" to find a difference of {effect * 100:g} points"
            advice = " To ask instead whether it is no worse, give `compare` a `--margin`."
    elif verdict == "no_worse":
        finding = f"No worse, within the margin of {margin:g} points"
    else:
        finding = f"Better by {points}" if verdict == "better" else f"Worse by {points}"
    if cost and cost.ci and (cost.ci[0] > 0 or cost.ci[1] < 0):
        share = abs(cost.delta) / cost.baseline
        if share >= 0.005:
            finding += f"; a trial is {share:.0%} {'cheaper' if cost.delta < 0 else 'more expensive'}"
            finding += ", at a guessed cache rate" * guessed
    return f"{finding}.{advice}"
