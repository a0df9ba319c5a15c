"""Describes tasks and suites as tables and JSON, for `tasks list`."""

from collections.abc import Sequence
from typing import Any

from scaffoldbench import lookup
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural
from scaffoldbench.report.table import Table
from scaffoldbench.task.flagged import flags_of
from scaffoldbench.task.folder import read_suite
from scaffoldbench.task.load import find_tasks
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.task import Task

_TASK_COLUMNS = {
    "id": "task",
    "repo": "repository",
    "category": "category",
    "difficulty": "difficulty",
    "origin": "origin",
    "files_in_fix": "files in fix",
    "fail_to_pass": "fail to pass",
    "pass_to_pass": "pass to pass",
    "unsupported": "not supported",
    "flagged": "flagged",
}


def describe_tasks(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    flags = {name: why or "yes" for name, why in flags_of(tasks).items()}
    return [_describe_task(task) | {"flagged": flags.get(task.id, "")} for task in tasks]


def _describe_task(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "repo": task.repo,
        "category": task.category,
        "difficulty": task.difficulty,
        "origin": task.origin,
        "files_in_fix": len(task.carving.functions if task.carving else changed_paths(task.gold_patch)),
        "fail_to_pass": len(task.fail_to_pass),
        "pass_to_pass": len(task.pass_to_pass),
        "draft": not task.unsupported and (task.lacks_test_lists or not task.statement),
        "unsupported": "; ".join(task.unsupported),
    }


def describe_suites() -> list[dict[str, Any]]:
    """Describe the user's and the built-in suites. An unreadable suite is listed with its error."""
    suites: list[dict[str, Any]] = []
    for name in lookup.names("tasks"):
        try:
            size = len(find_tasks(name, drafts=True))
            description = read_suite(lookup.find("tasks", name)).get("description", "")
        except InputError as error:
            size, description = 0, str(error)
        suites.append({"name": name, "tasks": size, "description": description})
    return suites


def task_table(spec: str, tasks: Sequence[dict[str, Any]]) -> Table:
    keys = [key for key in _TASK_COLUMNS if any(task[key] != "" for task in tasks)]
    drafts = [task["id"] for task in tasks if task["draft"]]
    return Table(
        f"{spec}: {plural(len(tasks), 'task')}",
        [_TASK_COLUMNS[key] for key in keys],
        [[str(task[key]) for key in keys] for task in tasks],
        [f"Not ready to run: {', '.join(drafts)}. `tasks check` says what is missing."] if drafts else [],
    )


def suite_table(suites: Sequence[dict[str, Any]]) -> Table:
    rows = [[suite["name"], str(suite["tasks"]), suite["description"]] for suite in suites]
    return Table("Suites", ["name", "tasks", "description"], rows)
