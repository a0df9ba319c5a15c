"""Where `tasks mine` and `tasks carve` may write a suite, and how its tasks name ids and paths."""

import os
import re
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.task.folder import SETTINGS


def check_output_folder(folder: Path, project: Path) -> None:
    if folder.is_file() or (folder / SETTINGS).exists() or folder.resolve() == project.resolve():
        raise InputError(f"{folder} cannot hold a suite. Give --out a folder of its own: tasks/NAME.")


def name_in_ids(project: str) -> str:
    return re.sub(r"[^\w-]+", "-", project).strip("-")[:60] or "task"


def portable(path: Path, suite: Path, repository: Path) -> str:
    """As a task of the suite names it: relative if both are in the repository, or it is in the suite."""
    suite = suite.resolve()
    top = repository if suite.is_relative_to(repository) else suite
    return os.path.relpath(path, suite / "task") if path.is_relative_to(top) else str(path)
