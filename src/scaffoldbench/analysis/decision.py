"""Which arm of a run to ship, or how many more tasks it would take to tell."""

from collections.abc import Sequence
from dataclasses import replace
from math import comb
from statistics import fmean
from typing import Literal

from pydantic import Field

from scaffoldbench.analysis.baseline import ArmResults, Results
from scaffoldbench.analysis.compare import Comparison, MetricChange, compare
from scaffoldbench.analysis.estimators import ALPHA
from scaffoldbench.analysis.pairing import Pairing
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run

Outcome = Literal["switch", "keep", "undecided"]

_MOST_UNFINISHED = 0.1
_HELD_BACK = {"outcome": "undecided", "follow_up": None}


class FollowUp(Record):
    """The further tasks that would give the deciding comparison 80% power."""

    tasks: int
    cost_usd: float | None
    """Of running them for its two arms, at this run's mean cost and attempts."""
    all_arms_usd: float | None


class Decision(Record):
    """What a run says about its arms. docs/reports.md has the rules."""

    outcome: Outcome
    arm: str
    """The arm to ship or to keep. If undecided, the one that leads."""
    baseline: str
    margin: float | None
    deciding: Comparison
    """Of the baseline with the arm to ship, or else with its closest challenger."""
    comparisons: list[Comparison]
    rivals: list[Comparison]
    """Of the arm to ship with the others that qualify too, and that it does not clearly beat."""
    follow_up: FollowUp | None
    unfinished: list[str] = Field(default_factory=list)
    """The arms that lack too many verdicts for a decision."""
    by_flags: "tuple[Decision, Decision] | None" = None
    """The decisions with the flagged passes, and with them counted as failures, if those differ."""


def decide(run: Run, *, baseline_arm: str | None = None, margin: float | None = None) -> Decision | None:
    """`None` unless two arms of real models share a graded task.

    The defaults are those of the run's `[early_stop]`.
    """
    early_stop = run.manifest.experiment.get("early_stop") or {}
    if not early_stop.get("baseline"):  # with a stored baseline, `margin` is the gate's tolerance
        margin = early_stop.get("margin") if margin is None else margin
        if early_stop.get("baseline_arm") in [arm.label for arm in run.manifest.arms]:
            baseline_arm = baseline_arm or early_stop["baseline_arm"]
    results = Results.of(run)
    decision = _decide(results, baseline_arm, margin)
    if decision and (unfinished := unfinished_arms(results)):
        return decision.model_copy(update={**_HELD_BACK, "unfinished": unfinished})
    if decision and any(trial.resolved and trial.flags for trial in run.trials):
        lines = [line.model_copy(update={"resolved": False}) if line.flags else line for line in run.lines]
        strict = _decide(Results.of(replace(run, lines=lines)), baseline_arm, margin)
        if strict and _advice(strict) != _advice(decision):
            return decision.model_copy(update={**_HELD_BACK, "by_flags": (decision, strict)})
    return decision


def unfinished_arms(results: Results) -> list[str]:
    """Those of real models that have no verdict for over a tenth of their trials."""
    return [
        arm.info.label
        for arm in results.arms
        if arm.info.measures_model and not results.stopped_early
        if arm.not_counted > _MOST_UNFINISHED * (arm.not_counted + arm.graded)
    ]


def spend_change(comparison: Comparison) -> MetricChange | None:
    """The change in cost per trial, or where that is unknown, in tokens per solved task."""
    return comparison.cost_per_trial_usd or comparison.tokens_per_solved


def spend_share(comparison: Comparison) -> float:
    """That change as a share of the baseline's figure, or 0 if there is none."""
    change = spend_change(comparison)
    return change.delta / change.baseline if change else 0.0


def is_cheaper(comparison: Comparison) -> bool:
    """Fewer tokens count only between arms with the same models."""
    change = spend_change(comparison) if comparison.cost_per_trial_usd or comparison.same_models else None
    return bool(change and change.ci and change.ci[1] < 0)


def _decide(results: Results, baseline_arm: str | None, margin: float | None) -> Decision | None:
    named = None if baseline_arm is None else results.arm(baseline_arm)
    # A built-in model can be a control, but never a thing to ship.
    arms = [arm for arm in results.arms if arm is named or (arm.tasks and arm.info.measures_model)]
    baseline = named or next(iter(arms), None)
    if not (baseline and any(arm is not baseline and Pairing.of(baseline, arm).task_ids for arm in arms)):
        return None
    results = results.model_copy(update={"arms": tuple(arms)})
    comparisons = compare(results, baseline_arm=baseline.info.label, margin=margin).comparisons
    ranked = sorted(comparisons, key=lambda each: (-each.delta, spend_share(each)))
    better = [each for each in ranked if each.verdict == "better"]
    cheaper = [each for each in ranked if each.verdict == "no_worse" and is_cheaper(each)]
    open_ = [each for each in ranked if each.verdict == "undecided"]
    qualified = better or sorted(cheaper, key=spend_share)
    if not qualified and ranked[0].verdict == "no_worse" and ranked[0].delta > 0:
        # The margin settles nothing, since the arm saves nothing. Whether it is better is still open.
        plain = _decide(results, baseline.info.label, None)
        return plain and plain.model_copy(update={"margin": margin, "comparisons": comparisons})
    deciding = (qualified or open_ or ranked)[0]
    outcome: Outcome = "switch" if qualified else "undecided" if open_ else "keep"
    leads = outcome == "switch" or (outcome == "undecided" and deciding.delta > 0)
    return Decision(
        outcome=outcome,
        arm=deciding.candidate if leads else deciding.baseline,
        baseline=deciding.baseline,
        margin=margin,
        deciding=deciding,
        comparisons=comparisons,
        rivals=_rivals(results, qualified),
        follow_up=_follow_up(results, deciding),
    )


def _advice(decision: Decision) -> tuple[Outcome, str | None]:
    return decision.outcome, None if decision.outcome == "undecided" else decision.arm


def _rivals(results: Results, qualified: Sequence[Comparison]) -> list[Comparison]:
    arms = tuple(results.arm(each.candidate) for each in qualified)
    if not any(Pairing.of(arms[0], arm).task_ids for arm in arms[1:]):
        return []
    # The leader was picked from the data, so the correction is for every pair of arms.
    pairs = comb(len(results.arms), 2)
    against_leader = compare(results.model_copy(update={"arms": arms})).comparisons
    return [each for each in against_leader if each.delta >= 0 or each.p_value * pairs > ALPHA]


def _follow_up(results: Results, deciding: Comparison) -> FollowUp | None:
    if (tasks := deciding.tasks_needed) is None:
        return None
    pair = results.arm(deciding.baseline), results.arm(deciding.candidate)
    return FollowUp(tasks=tasks, cost_usd=_price(pair, tasks), all_arms_usd=_price(results.arms, tasks))


def _price(arms: Sequence[ArmResults], tasks: int) -> float | None:
    """From the tasks whose bill is known, if each arm has some."""
    bills = [
        [task.spend["cost"][0] * task.attempts for task in arm.tasks.values() if "cost" in task.spend]
        for arm in arms
    ]
    return tasks * sum(map(fmean, bills)) if all(bills) else None
