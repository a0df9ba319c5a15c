"""A suite's list of the tasks that may be unfair, which mining writes and the user edits."""

from collections.abc import Sequence
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import read_text
from scaffoldbench.task.select import id_and_comment
from scaffoldbench.task.task import Task

FLAGGED = "flagged.txt"


def flags_of(tasks: Sequence[Task]) -> dict[str, str]:
    """Each of these tasks that its suite lists, with the comment that says why."""
    suites = {task.id: task.folder.resolve().parent for task in tasks if task.folder}
    lists = {suite: _read(suite / FLAGGED) for suite in set(suites.values())}
    return {name: lists[suite][name] for name, suite in suites.items() if name in lists[suite]}


def unflagged(tasks: Sequence[Task], source: str) -> list[Task]:
    flagged = flags_of(tasks)
    if len(flagged) == len(tasks):
        raise InputError(
            f"Every task of {source} is flagged. Mine more, or reword some and delete their lines in the "
            f"suite's {FLAGGED}. To run them as they are, remove `:flagged=false`."
        )
    return [task for task in tasks if task.id not in flagged]


def _read(path: Path) -> dict[str, str]:
    lines = read_text(path).split("\n") if path.exists() else []
    return dict(map(id_and_comment, lines))
