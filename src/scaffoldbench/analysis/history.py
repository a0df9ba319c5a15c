"""Earlier runs as one table of systems by tasks, for `tasks pick`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from scaffoldbench.analysis.estimators import Floats
from scaffoldbench.analysis.summary import graded, useful_usage
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural, some
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial


@dataclass(frozen=True)
class History:
    """Each array has a row for each system and a column for each task, and is 0 where nothing is known."""

    systems: Sequence[str]
    tasks: Sequence[str]
    attempts: Floats
    solved: Floats
    spend: Floats
    """The mean of a trial, in each row's own unit: dollars or tokens."""
    notes: Sequence[str] = ()
    """What was left out."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        """An arm that is in several runs is one system. Their order does not matter."""
        distinct = {run.path.resolve(): run for run in runs}
        runs = sorted(distinct.values(), key=lambda run: (run.manifest.created_at, run.path.resolve()))
        arms = {arm.id: arm for run in runs for arm in run.manifest.arms}
        trials, notes = _usable([trial for run in runs for trial in _finished(run)], arms)
        if not trials:
            raise InputError(
                f"There is no graded trial in {some([str(run.path) for run in runs])}. Name a finished run."
            )
        by_arm: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for trial in trials:
            by_arm[trial.arm_id][trial.task_id].append(trial)
        arm_ids, tasks = sorted(by_arm), sorted({trial.task_id for trial in trials})
        rows = [[by_arm[arm].get(task, ()) for task in tasks] for arm in arm_ids]
        return cls(
            systems=[arms[arm].label for arm in arm_ids],
            tasks=tasks,
            attempts=np.array([list(map(len, row)) for row in rows], dtype=float),
            solved=np.array([[sum(bool(t.resolved) for t in cell) for cell in row] for row in rows], float),
            spend=np.array([_spend(row) for row in rows]),
            notes=notes,
        )

    @property
    def rates(self) -> Floats:
        return self.solved / np.maximum(self.attempts, 1)


def _finished(run: Run) -> list[Trial]:
    # Of the tasks after an early stop only the quick ones finished, and speed correlates with the outcome.
    stopped = run.manifest.stopped_early
    return [trial for trial in graded(run.trials) if not stopped or trial.task_id in stopped["task_ids"]]


def _usable(trials: Sequence[Trial], arms: dict[str, ArmInfo]) -> tuple[list[Trial], list[str]]:
    """Those of real models at the newest version of each task, and notes on the others."""
    notes = []
    if real := [trial for trial in trials if arms[trial.arm_id].measures_model]:
        if others := sorted({trial.arm for trial in trials if not arms[trial.arm_id].measures_model}):
            notes.append(f"Left out, since they measure no model: {some(others)}.")
    else:
        notes.append("Warning: these runs measure no model, so the choice says nothing of real systems.")
    trials = real or trials
    newest = {trial.task_id: trial.task_hash for trial in trials if trial.task_hash}
    current = [trial for trial in trials if trial.task_hash in ("", newest.get(trial.task_id))]
    if outdated := len(trials) - len(current):
        notes.append(f"Left out, {plural(outdated, 'trial')} of a task that has changed since.")
    return current, notes


def _spend(row: Sequence[Collection[Trial]]) -> list[float]:
    """By the measure that is known for the most tasks. A cost of 0 is unknown."""
    amounts = [
        [(trial.private_cost_usd, trial.cost_usd, useful_usage(trial).total) for trial in cell]
        for cell in row
    ]
    measures = (
        [fmean([known for each in cell if (known := each[measure])] or [0]) for cell in amounts]
        for measure in range(3)
    )
    return max(measures, key=np.count_nonzero)
