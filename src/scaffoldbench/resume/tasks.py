"""What changed about a task since its trials ran, and which of their patches can be graded again."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scaffoldbench.record.differences import differences
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.record.model_names import REFERENCE
from scaffoldbench.record.trial import Trial
from scaffoldbench.resume import format1
from scaffoldbench.task.task import Task
from scaffoldbench.trial.submission import can_be_graded_again

ImageOf = Callable[[Task], str]
"""Builds a task's environment, and returns its id."""


@dataclass(frozen=True)
class TaskChange:
    """A task whose hash is no longer the stored one."""

    task: Task
    agent_keys: list[str]
    """What changed of all that the agent sees."""
    grading_keys: list[str]
    trials: list[Trial]
    """Its finished trials."""

    def keeps(self, run: Run, trial: Trial, arm: ArmInfo) -> bool:
        """Whether the trial's agent saw what it would see now, and its patch can be graded again."""
        agent_used_gold = arm.model == REFERENCE or arm.content.get("plant_instruction")
        if self.agent_keys or (agent_used_gold and "gold_patch" in self.grading_keys):
            return False
        return can_be_graded_again(run.path, trial)


def task_changes(run: Run, tasks: Iterable[Task], image_of: ImageOf | None = None) -> list[TaskChange]:
    """`image_of` is used only for a run of format 1, whose environments are otherwise taken as unchanged."""
    stored = {task.id: task for task in run.manifest.tasks}
    trials = defaultdict(list)
    for trial in run.trials:
        if trial.is_finished:
            trials[trial.task_id].append(trial)
    return [
        _change(run, stored[task.id], task, trials[task.id], image_of)
        for task in tasks
        if task.id in stored and stored[task.id].hash != task.hash
    ]


def changed_keys(old: TaskInfo, new: TaskInfo) -> tuple[list[str], list[str]]:
    """The keys that differ among those that the agent sees, and among those of grading."""
    agent, grading = (old.agent_hashes, new.agent_hashes), (old.grading_hashes, new.grading_hashes)
    return list(differences(*agent)), list(differences(*grading))


def _change(run: Run, old: TaskInfo, task: Task, trials: list[Trial], image_of: ImageOf | None) -> TaskChange:
    if old.agent_hashes:
        return TaskChange(task, *changed_keys(old, task.info()), trials)
    if format1.statement_changed(run, trials, task):
        return TaskChange(task, ["statement"], [], trials)
    if trials and old.image_id and image_of and image_of(task) != old.image_id:
        return TaskChange(task, ["environment"], [], trials)
    return TaskChange(task, [], ["tests"], trials)
