"""Finds the tasks that failed in a stored run, for `run --failed-in`."""

from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.record.folder import Run
from scaffoldbench.task.git_suite import at_commit


def failed_tasks(folder: Path) -> tuple[str | None, list[str]]:
    """Where the run's tasks came from, if it says, and the ids of those at which any trial failed."""
    run = Run.load(folder)
    failed = {trial.task_id for trial in run.trials if trial.has_failed}
    if not failed:
        raise InputError(f"No trial of {folder} failed, so --failed-in selects no task. Name another run.")
    spec = at_commit(str(run.manifest.experiment.get("tasks") or ""), run.manifest.task_commits)
    return spec or None, [task.id for task in run.manifest.tasks if task.id in failed]
