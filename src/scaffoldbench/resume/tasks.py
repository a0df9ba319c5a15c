"""What changed about a task since its trials ran, and which of their patches can be graded again."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scaffoldbench.record.differences import differences
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.record.model_names import REFERENCE
from scaffoldbench.record.trial import Trial, TrialKey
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
    """Its finished trials, those of replaced arms included."""
    regradable: set[TrialKey]
    """Those that left a patch, and whose agent did not use a gold patch that has changed."""


def task_changes(run: Run, tasks: Iterable[Task], image_of: ImageOf | None = None) -> list[TaskChange]:
    """`image_of` is used only for a run of format 1, whose environments are otherwise taken as unchanged."""
    stored = {task.id: task for task in run.manifest.tasks}
    arms = {arm.id for arm in run.manifest.all_arms}
    trials = defaultdict(list)
    for trial in {line.key: line for line in run.lines}.values():
        if trial.is_finished and trial.arm_id in arms:
            trials[trial.task_id, trial.task_hash].append(trial)
    return [
        _change(run, old, task, trials[old.id, old.hash], image_of)
        for task in tasks
        if (old := stored.get(task.id)) and old.hash != task.hash
    ]


def changed_keys(old: TaskInfo, new: TaskInfo) -> tuple[list[str], list[str]]:
    """The keys that differ among those that the agent sees, and among those of grading."""
    agent, grading = (old.agent_hashes, new.agent_hashes), (old.grading_hashes, new.grading_hashes)
    return list(differences(*agent)), list(differences(*grading))


def _change(run: Run, old: TaskInfo, task: Task, trials: list[Trial], image_of: ImageOf | None) -> TaskChange:
    agent_keys: list[str] = []
    grading_keys: list[str] = []
    if old.agent_hashes:
        agent_keys, grading_keys = changed_keys(old, task.info())
    elif format1.statement_changed(run, trials, task):
        agent_keys = ["statement"]
    elif trials and old.image_id and image_of and image_of(task) != old.image_id:
        agent_keys = ["environment"]
    else:
        grading_keys = ["tests"]
    arms = {arm.id: arm for arm in run.manifest.all_arms}

    def used_other_gold(trial: Trial) -> bool:
        arm = arms[trial.arm_id]
        if not arm.content:  # imported, so it never saw this task's gold patch
            return False
        if not old.agent_hashes:
            return arm.model == REFERENCE and not format1.made_gold_patch(run, trial, task)
        return "gold_patch" in grading_keys and (arm.model == REFERENCE or arm.content["plant_instruction"])

    regradable = {t.key for t in trials if can_be_graded_again(run.path, t) and not used_other_gold(t)}
    return TaskChange(task, agent_keys, grading_keys, trials, regradable)
