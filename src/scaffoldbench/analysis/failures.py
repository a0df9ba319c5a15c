"""The failed and the flagged trials of a run, and the tasks that no arm solved."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from scaffoldbench.record.base import Record
from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial


class ListedTrial(Record):
    """A trial that failed or has a flag."""

    task_id: str
    arm: str
    attempt: int
    resolved: bool
    cause: str | None
    reason: str
    first_error: str
    astray: dict[str, str]
    flags: tuple[Flag, ...]
    left_out: dict[str, str]
    folder: str | None


class FailureList(Record):
    """What `report --failures --json` prints."""

    trials: list[ListedTrial]
    """In the planned order of tasks and arms."""
    unsolved_tasks: list[str]

    @classmethod
    def of(cls, run: Run) -> Self:
        tasks = {task.id: index for index, task in enumerate(run.manifest.tasks)}
        arms = {arm.id: index for index, arm in enumerate(run.manifest.arms)}
        listed = [trial for trial in run.trials if trial.has_failed or (trial.resolved and trial.flags)]
        listed.sort(key=lambda trial: (tasks[trial.task_id], arms[trial.arm_id], trial.attempt))
        return cls(
            trials=[ListedTrial.model_validate(trial, from_attributes=True) for trial in listed],
            unsolved_tasks=unsolved_tasks(run.trials),
        )


def unsolved_tasks(trials: Sequence[Trial]) -> list[str]:
    """The tasks that have a verdict, and no pass in any arm."""
    verdicts = defaultdict(list)
    for trial in trials:
        if trial.status == "graded" and trial.resolved is not None:
            verdicts[trial.task_id].append(trial.resolved)
    return sorted(task for task, found in verdicts.items() if not any(found))
