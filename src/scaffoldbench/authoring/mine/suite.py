"""Writes mined tasks and the mining log to the output folder."""

import shutil
from dataclasses import replace
from pathlib import Path

from scaffoldbench.authoring.mine.log import LOG, MiningEntry, read_mining_log
from scaffoldbench.authoring.output import check_output_folder, portable
from scaffoldbench.formatting import printable
from scaffoldbench.record.journal import Journal
from scaffoldbench.task.flagged import FLAGGED
from scaffoldbench.task.folder import write_task
from scaffoldbench.task.recipe import GitSource
from scaffoldbench.task.task import Task

_FLAGGED_HEADING = "# Tasks that may be unfair. `--tasks SUITE:flagged=false` skips those listed here.\n"


class MinedSuite:
    """The output folder of mining: a folder for each task, the log, and the list of flagged tasks."""

    def __init__(self, folder: Path, repository: Path) -> None:
        check_output_folder(folder, repository)
        self.folder = folder
        self._repository = repository
        earlier = read_mining_log(folder)
        self.entries = {entry.commit: entry for entry in earlier}
        self.spent_usd = sum(entry.cost_usd or 0.0 for entry in earlier)
        self._journal = Journal(folder / LOG)

    def has_task(self, task_id: str) -> bool:
        return bool(task_id) and (self.folder / task_id).is_dir()

    def record(self, entry: MiningEntry, task: Task | None = None) -> None:
        """Log a commit's outcome, and save its task if it has one.

        The task is written to a hidden folder, and renamed only after the log entry is written.
        """
        if task:
            shutil.rmtree(self._draft(task.id), ignore_errors=True)
            write_task(self._portable(task), self._draft(task.id))
        self._journal.append(entry, sync=entry.seconds > 1 or bool(task))
        self.entries[entry.commit] = entry
        self.finish(entry)

    def finish(self, entry: MiningEntry) -> None:
        """Move a logged task into place. It is called again on resume, in case a crash came first."""
        if entry.task and self._draft(entry.task).is_dir() and not self.has_task(entry.task):
            if entry.flags:
                with (self.folder / FLAGGED).open("a", encoding="utf-8") as file:
                    heading = "" if file.tell() else _FLAGGED_HEADING
                    file.write(f"{heading}{entry.task}  # {printable('; '.join(entry.flags))}\n")
            self._draft(entry.task).rename(self.folder / entry.task)

    def close(self) -> None:
        self._journal.close()

    def _draft(self, task_id: str) -> Path:
        return self.folder / f".{task_id}"

    def _portable(self, task: Task) -> Task:
        """Use relative paths if the suite is inside its repository, so that it works in every clone."""
        recipe = task.recipe
        if not isinstance(recipe.source, GitSource):
            return task
        git = portable(self._repository, self.folder, self._repository)
        changes: dict[str, object] = {"source": GitSource(git=git, commit=recipe.source.commit)}
        if recipe.dockerfile:
            changes["dockerfile"] = Path(portable(recipe.dockerfile, self.folder, self._repository))
        return replace(task, recipe=recipe.model_copy(update=changes))
