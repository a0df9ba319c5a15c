"""Anytime-valid sequential tests and confidence sequences, which let a run stop early.

The method is testing by betting (Waudby-Smith and Ramdas, arXiv 2010.09686). Wealth starts at 1, and a part
of it is bet on each task in turn. Under the null hypothesis, Ville's inequality says that the wealth ever
reaches 1/p with a probability of at most p.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaffoldbench.analysis.baseline import ArmResults, arm_index, load_baseline
from scaffoldbench.analysis.estimators import ALPHA, Floats
from scaffoldbench.analysis.pairing import counterparts, same_task
from scaffoldbench.analysis.settings import EarlyStop
from scaffoldbench.errors import InputError
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_cost

EARLY_ALPHA = ALPHA / 2
"""The part of the gate's significance level that early stopping may spend. The final checks get the rest."""

# Fractions of the largest safe bet. A mixture of them needs no advance guess at the effect size.
_BET_FRACTIONS = np.array([0.1, 0.2, 0.35, 0.6, 0.9])


def anytime_valid_p(values: Floats, bound: ArrayLike = 0.0) -> Floats:
    """The one-sided p-value after each task, against a mean of `bound` or less. Values are from -1 to 1."""
    bound = np.asarray(bound)[..., None, None]
    growth = np.log1p(_BET_FRACTIONS / (1 + bound) * (values[..., None] - bound)).cumsum(axis=-2)
    log_wealth = np.logaddexp.reduce(growth, axis=-1) - np.log(len(_BET_FRACTIONS))
    p_values: Floats = np.exp(-np.maximum.accumulate(np.maximum(log_wealth, 0), axis=-1))
    return p_values


def confidence_sequence(values: Floats) -> tuple[float, float]:
    """The latest interval of a 95% confidence sequence for the mean, which is valid at any stopping time."""

    def lower(signed: Floats) -> float:
        rejected, accepted = -1.0, float(signed.mean())
        while accepted - rejected > 1e-4:
            middle = (rejected + accepted) / 2
            if anytime_valid_p(signed, middle)[-1] <= ALPHA / 2:
                rejected = middle
            else:
                accepted = middle
        return rejected

    return lower(values), -lower(-values)


@dataclass
class _ArmComparison:
    """One candidate arm against its baseline, with the per-task differences so far."""

    candidate: ArmInfo
    baseline: ArmInfo | ArmResults
    gains: list[float] = field(default_factory=list)
    finding: str = ""


class SequentialTest:
    """Decides when a run can stop early.

    Add each trial's final result, in any order. Only tasks with all their trials are tested, and only in the
    planned order, because how soon a trial finishes depends on its outcome.
    """

    def __init__(self, settings: EarlyStop, manifest: Manifest) -> None:
        self._settings = settings
        self._manifest = manifest
        self._comparisons = _comparisons(settings, manifest)
        self._trials: dict[str, dict[tuple[str, int], Trial]] = defaultdict(dict)
        self._tasks_seen = 0
        self.decided = False

    def add(self, trial: Trial) -> None:
        if trial.attempt < self._manifest.k and trial.stop != "interrupted":
            self._trials[trial.task_id][trial.arm_id, trial.attempt] = trial
        tasks = self._manifest.tasks
        while (
            not self.decided and self._tasks_seen < len(tasks) and self._is_complete(tasks[self._tasks_seen])
        ):
            self._update(tasks[self._tasks_seen])

    def outcome(self) -> dict[str, Any] | None:
        """The manifest's `stopped_early`, or `None` if no trial was skipped. Call it once all have ended."""
        manifest = self._manifest
        finished = [trial for trials in self._trials.values() for trial in trials.values()]
        planned = len(manifest.tasks) * len(manifest.arms) * manifest.k
        saved = planned - len(finished)
        if not self.decided or saved <= 0:
            return None
        cost = total_cost(trial.cost_usd for trial in finished)
        saved_usd = None if cost is None else cost / len(finished) * saved
        findings = "; ".join(comparison.finding for comparison in self._comparisons if comparison.finding)
        conclusion = (
            f"Stopped early, after {self._tasks_seen:,} of {len(manifest.tasks):,} tasks: {findings}. "
            f"That saved {saved:,} of {planned:,} trials{f', about ${saved_usd:,.2f}' if saved_usd else ''}."
        )
        return {
            "task_ids": [task.id for task in manifest.tasks[: self._tasks_seen]],
            "trials_saved": saved,
            "saved_usd": saved_usd,
            "conclusion": conclusion,
        }

    def _is_complete(self, task: TaskInfo) -> bool:
        return len(self._trials[task.id]) >= len(self._manifest.arms) * self._manifest.k

    def _update(self, task: TaskInfo) -> None:
        self._tasks_seen += 1
        for comparison in self._comparisons:
            old, new = self._rate(comparison.baseline, task), self._rate(comparison.candidate, task)
            if old is not None and new is not None and not comparison.finding:
                comparison.gains.append(new - old)
                comparison.finding = self._finding(comparison)
        enough = any if self._settings.baseline else all
        self.decided = enough(comparison.finding for comparison in self._comparisons)

    def _rate(self, arm: ArmInfo | ArmResults, task: TaskInfo) -> float | None:
        if isinstance(arm, ArmResults):
            stored = arm.tasks.get(task.id)
            return stored.solved / stored.attempts if stored and same_task(stored.hash, task.hash) else None
        trials = self._trials[task.id].values()
        verdicts = [t.resolved for t in trials if t.arm_id == arm.id and t.resolved is not None]
        return fmean(verdicts) if verdicts else None

    def _finding(self, comparison: _ArmComparison) -> str:
        gains, margin = np.array(comparison.gains), self._settings.margin
        if isinstance(comparison.baseline, ArmResults):
            level = EARLY_ALPHA / len(self._comparisons)
            p_values = {"worse than its baseline": anytime_valid_p(-gains, (margin or 0) / 100)}
        else:
            level, other = ALPHA / 2 / len(self._comparisons), f"`{comparison.baseline.label}`"
            p_values = {f"better than {other}": anytime_valid_p(gains)}
            if margin is not None:
                p_values[f"no worse than {other}, within {margin:g} points"] = anytime_valid_p(
                    gains, -margin / 100
                )
            p_values[f"worse than {other}"] = anytime_valid_p(-gains)
        return next(
            (f"`{comparison.candidate.label}` is {c}" for c, p in p_values.items() if p[-1] <= level), ""
        )


def _comparisons(settings: EarlyStop, manifest: Manifest) -> list[_ArmComparison]:
    arms = manifest.arms
    if settings.baseline:
        stored = load_baseline(settings.baseline).arms
        pairs = counterparts([arm.info for arm in stored], arms)
        comparisons = [_ArmComparison(arms[new], stored[old]) for old, new in pairs]
    else:
        first = arms[arm_index(arms, settings.baseline_arm) if settings.baseline_arm else 0]
        comparisons = [_ArmComparison(arm, first) for arm in arms if arm is not first]
    if not comparisons:
        raise InputError("`early_stop` has nothing to compare. Add an arm, or a `baseline` with these arms.")
    return comparisons
