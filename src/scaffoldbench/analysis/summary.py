"""Summarises a run by arm: pass rates, tokens and costs, for the results tables and `report --json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import fsum
from typing import Any

import numpy as np

from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.compactions import CompactionRates
from scaffoldbench.analysis.estimators import Estimate, pass_at_k, pass_hat_k
from scaffoldbench.analysis.failures import unsolved_tasks
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.model.price_records import rests_on_guess
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import IMPORT_WARNINGS, ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import Usage, total_cost, total_usage

_TOOL_TROUBLE = ("commands_killed", "unknown_tool_calls", "malformed_calls")


class PassRates(Record):
    """pass@k and Pass^k for one k, over the tasks that have at least k graded attempts."""

    k: int
    tasks: int
    pass_at_k: Estimate | None
    pass_hat_k: Estimate | None


class ArmSummary(Record):
    """One arm's pass rates, trial counts, tokens and costs."""

    arm: str
    arm_id: str
    model: str
    scaffold: str
    compaction: str
    measures_model: bool
    tasks: int
    """The number of tasks with a graded trial."""
    trials: int
    """The number of graded trials. Rates, steps, stops and costs per trial or solved task use only these."""
    infra_errors: int
    ungraded: int
    missing: int
    """The number of planned trials that have not run."""
    resolved: int
    resolved_official: int | None
    official_trials: int
    """How many trials have an official verdict."""
    mean_rewards: dict[str, float]
    """Each of the verifiers' own scores, over the graded trials at the tasks that give it. Missing is 0."""
    pass_at_k: dict[str, float | None]
    """`None` unless every one of `tasks` has k graded attempts."""
    pass_hat_k: dict[str, float | None]
    rates: list[PassRates]
    usage: Usage
    """This and the two costs include the trials that were not graded."""
    failed_usage: Usage
    """The part of `usage` that went to failed attempts, which are in no cost but the run's `spent_usd`."""
    usage_estimated: bool
    cache_rate_guessed: bool
    cost_usd: float | None
    private_cost_usd: float | None
    cost_per_trial_usd: float | None
    cost_per_solved_usd: float | None
    private_cost_per_trial_usd: float | None
    private_cost_per_solved_usd: float | None
    mean_steps: float | None
    stops: dict[str, int]
    causes: dict[str, int]
    """The failed trials, by cause."""
    astray: dict[str, int]
    """How many failed trials went astray in each way. One can count under several."""
    flags: dict[str, int]
    """How many trials have each kind of flag."""
    flagged_passes: int
    tool_trouble: dict[str, int]
    """Commands that were killed, and calls to unknown tools or with wrong arguments."""
    compacted_trials: int
    compactions: CompactionRates | None
    """`None` with no graded trial, and for imported results that have no traces."""
    alerts: int
    translated_calls: int
    """An outside agent's calls to a model that has another protocol."""
    refused_requests: int
    never_called_model: int
    """Graded trials in which an outside agent made no call."""
    errors: dict[str, int]
    """The error messages of the trials that were not graded, with their counts."""


class Disagreement(Record):
    """A trial whose strict and official verdicts differ."""

    arm: str
    task_id: str
    attempt: int
    resolved: bool
    resolved_official: bool
    reason: str


class RunSummary(Record):
    """The summary of a run, as `report --json` prints it."""

    name: str
    tasks: int
    k: int
    arms: list[ArmSummary]
    spent_usd: float | None
    reruns_usd: float | None = 0.0
    """The part of that which a night spent on reruns."""
    unconfirmed_usd: float = 0.0
    max_cost_usd: float | None = None
    """The run's budget, which cannot hold while `spent_usd` is unknown."""
    disagreements: list[Disagreement]
    stopped_early: dict[str, Any] | None
    unsolved_tasks: list[str]
    """The tasks that no arm solved."""
    warnings: list[str]
    """What the scores leave out, or do not measure."""

    @property
    def has_private_costs(self) -> bool:
        """Whether arms can be compared by their cost with a private cache, as `compare` prefers."""
        return all(arm.private_cost_per_trial_usd is not None for arm in self.arms if arm.trials)

    def unit_costs(self, arm: ArmSummary) -> tuple[float | None, float | None]:
        """The cost of a trial and of a solved task that reports show."""
        if self.has_private_costs:
            return arm.private_cost_per_trial_usd, arm.private_cost_per_solved_usd
        return arm.cost_per_trial_usd, arm.cost_per_solved_usd


def summarise(run: Run) -> RunSummary:
    run = with_diagnoses(run)
    manifest = run.manifest
    arms = [_summarise_arm(run, arm) for arm in manifest.arms]
    return RunSummary(
        name=manifest.name,
        tasks=len(manifest.tasks),
        k=manifest.k,
        arms=arms,
        spent_usd=run.spent_usd,
        unconfirmed_usd=run.unconfirmed_usd,
        max_cost_usd=manifest.experiment.get("max_cost_usd"),
        disagreements=[
            Disagreement.model_validate(trial, from_attributes=True)
            for trial in graded(run.trials)
            if trial.resolved_official not in (None, trial.resolved)
        ],
        stopped_early=manifest.stopped_early,
        unsolved_tasks=unsolved_tasks(run.trials),
        warnings=[
            *chosen_warning([task.id for task in manifest.tasks], manifest.chosen_by_id),
            *manifest.experiment.get(IMPORT_WARNINGS, []),
            *_compaction_warnings(arms),
        ],
    )


def graded(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status == "graded" and trial.resolved is not None]


def useful_usage(of: Trial | ArmSummary) -> Usage:
    """The tokens by which arms are compared: all but those of failed attempts."""
    return Usage(**{name: tokens - getattr(of.failed_usage, name) for name, tokens in of.usage})


def missing_trials(run: Run, trials: Sequence[Trial]) -> int:
    """How many of one arm's planned trials have no record. An imported run has no plan, so none."""
    k = run.manifest.k
    return (
        0
        if run.manifest.is_imported
        else len(run.manifest.tasks) * k - sum(trial.attempt < k for trial in trials)
    )


def _compaction_warnings(arms: Sequence[ArmSummary]) -> Iterator[str]:
    for arm in arms:
        if arm.compaction != "none" and arm.compactions and (warning := arm.compactions.warning()):
            yield f"{arm.arm}: {warning}"


def _mean_rewards(counted: Sequence[Trial], of_all_arms: Sequence[Trial]) -> dict[str, float]:
    tasks = defaultdict(set)
    for trial in of_all_arms:
        for name in trial.rewards:
            tasks[name].add(trial.task_id)
    values = {
        name: [t.rewards.get(name, 0) for t in counted if t.task_id in ids] for name, ids in tasks.items()
    }
    return {name: fsum(value / len(each) for value in each) for name, each in values.items() if each}


def _summarise_arm(run: Run, arm: ArmInfo) -> ArmSummary:
    trials = run.trials_of(arm)
    counted = graded(trials)
    tasks = len({trial.task_id for trial in counted})
    rates = _rates(
        counted, 1 if run.manifest.is_imported else run.manifest.k, run.manifest.stopped_early is None
    )
    solved = sum(trial.resolved is True for trial in counted)
    official = [trial.resolved_official for trial in counted if trial.resolved_official is not None]
    infra_errors = sum(trial.status == "infra_error" for trial in trials)
    cost = total_cost(trial.cost_usd for trial in counted)
    private_cost = total_cost(trial.private_cost_usd for trial in counted)
    usage = total_usage(trial.usage for trial in trials)
    has_counts = any(trial.counts or not run.manifest.is_imported for trial in counted)

    def if_all_tasks(row: PassRates, estimate: Estimate | None) -> float | None:
        return estimate.value if estimate and row.tasks == tasks else None

    return ArmSummary(
        arm=arm.label,
        arm_id=arm.id,
        mean_rewards=_mean_rewards(counted, run.trials),
        model=arm.model,
        scaffold=arm.scaffold,
        compaction=arm.compaction,
        measures_model=arm.measures_model,
        tasks=tasks,
        trials=len(counted),
        infra_errors=infra_errors,
        ungraded=len(trials) - len(counted) - infra_errors,
        missing=missing_trials(run, trials),
        resolved=solved,
        resolved_official=sum(official) if official else None,
        official_trials=len(official),
        pass_at_k={str(row.k): if_all_tasks(row, row.pass_at_k) for row in rates},
        pass_hat_k={str(row.k): if_all_tasks(row, row.pass_hat_k) for row in rates},
        rates=rates,
        usage=usage,
        failed_usage=total_usage(trial.failed_usage for trial in trials),
        cache_rate_guessed=rests_on_guess(arm, usage),
        usage_estimated=any(trial.usage_estimated for trial in trials),
        cost_usd=total_cost(trial.cost_usd for trial in trials),
        private_cost_usd=total_cost(trial.private_cost_usd for trial in trials),
        cost_per_trial_usd=_per(cost, len(counted)),
        cost_per_solved_usd=_per(cost, solved),
        private_cost_per_trial_usd=_per(private_cost, len(counted)),
        private_cost_per_solved_usd=_per(private_cost, solved),
        mean_steps=_per(sum(trial.steps for trial in counted), len(counted)),
        stops=_counted(trial.stop for trial in counted),
        causes=_counted(trial.cause for trial in counted if trial.cause),
        astray=_counted(kind for trial in counted for kind in trial.astray),
        flags=_counted(kind for trial in counted for kind in {flag.kind for flag in trial.flags}),
        flagged_passes=sum(bool(trial.resolved and trial.flags) for trial in counted),
        tool_trouble={key: n for key in _TOOL_TROUBLE if (n := sum(t.counts.get(key, 0) for t in counted))},
        compacted_trials=sum(trial.counts.get("compactions", 0) > 0 for trial in counted),
        compactions=CompactionRates.of(counted) if has_counts else None,
        alerts=sum(trial.counts.get("alerts", 0) for trial in counted),
        translated_calls=sum(trial.counts.get("translated_calls", 0) for trial in trials),
        refused_requests=sum(trial.counts.get("refused_requests", 0) for trial in trials),
        never_called_model=sum(trial.counts.get("never_called_model", 0) for trial in counted),
        errors=_counted(trial.error for trial in trials if trial.error and trial.status != "graded"),
    )


def _rates(trials: Sequence[Trial], planned_k: int, with_intervals: bool) -> list[PassRates]:
    attempted = Counter(trial.task_id for trial in trials)
    passed = Counter(trial.task_id for trial in trials if trial.resolved)
    attempts = np.array(list(attempted.values()), dtype=int)
    solved = np.array([passed[task] for task in attempted], dtype=int)
    rates = []
    for k in range(1, attempts.max(initial=planned_k) + 1):
        enough = attempts >= k
        any_pass = all_pass = None
        if enough.any():
            any_pass, all_pass = (
                Estimate.of_mean(values) if with_intervals else Estimate(value=values.mean())
                for values in (rate(attempts[enough], solved[enough], k) for rate in (pass_at_k, pass_hat_k))
            )
        rates.append(PassRates(k=k, tasks=int(enough.sum()), pass_at_k=any_pass, pass_hat_k=all_pass))
    return rates


def _counted(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _per(total: float | None, units: int) -> float | None:
    return total / units if units and total is not None else None
