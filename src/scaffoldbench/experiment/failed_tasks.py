"""Finds the tasks that failed in a stored run, for `run --failed-in`."""

from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.record.folder import Run
from scaffoldbench.task.git_suite import at_commit

_KEPT = ("scaffolds", "compactions", "models", "efforts", "k", "context_window", "limits")


def failed_tasks(folder: Path) -> tuple[list[str], dict[str, Any]]:
    """The ids of the tasks at which any trial failed, and the run's own suite, arms and limits."""
    run = Run.load(folder)
    failed = {trial.task_id for trial in run.trials if trial.has_failed}
    if not failed:
        raise InputError(f"No trial of {folder} failed, so --failed-in selects no task. Name another run.")
    stored = run.manifest.experiment
    settings = {key: stored[key] for key in _KEPT if stored.get(key)}
    if spec := at_commit(str(stored.get("tasks") or ""), run.manifest.task_commits):
        settings["tasks"] = spec
    return [task.id for task in run.manifest.tasks if task.id in failed], settings
