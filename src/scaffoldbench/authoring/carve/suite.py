"""The folder that `tasks carve` writes its tasks to."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

from scaffoldbench.authoring.carve.project import Project
from scaffoldbench.authoring.output import portable
from scaffoldbench.config import validate
from scaffoldbench.files import content_hash, write_atomically
from scaffoldbench.task.file_tree import entries, write_tree
from scaffoldbench.task.folder import SETTINGS, SUITE, load_task, read_suite, settings_of, write_task
from scaffoldbench.task.recipe import FolderSource, Recipe, SdistSource
from scaffoldbench.task.shared_lists import abbreviated
from scaffoldbench.task.task import Task


class CarvedSuite:
    """It may also hold other projects' tasks, and tasks of other kinds."""

    def __init__(self, folder: Path, project: Project) -> None:
        self.folder = folder
        self._project = project
        self._defaults = read_suite(folder)
        tasks = (load_task(path.parent, drafts=True) for path in sorted(folder.glob(f"[!.]*/{SETTINGS}")))
        self.tasks = [task for task in tasks if task.carving and task.repo == project.name]
        """The project's carved tasks, also those of earlier commands."""

    def id_prefix(self, lines: int) -> str:
        return f"{self._project.name}-{lines}-"

    def of_size(self, lines: int) -> list[Task]:
        return [task for task in self.tasks if task.id.startswith(self.id_prefix(lines))]

    def missing(self, lines: int, limit: int) -> int:
        return max(0, limit - len(self.of_size(lines)))

    @property
    def environment(self) -> Recipe | None:
        """The environment that its `suite.toml` gives to every task, if it gives one."""
        table = self._defaults.get("environment")
        return validate(Recipe, table, self.folder / SUITE) if table else None

    @property
    def test_settings(self) -> dict[str, object]:
        """What its `suite.toml` says of the tests, as the options of `tasks carve` name it."""
        table = self._defaults.get("tests", {})
        names = {"command": "test_command", "timeout": "timeout"}
        return {option: table[key] for key, option in names.items() if key in table}

    def add(self, task: Task) -> None:
        self._write(task)
        self.tasks.append(task)

    def _write(self, task: Task) -> None:
        """To a hidden folder, which is then renamed."""
        tests = sorted((*task.fail_to_pass, *task.pass_to_pass))
        shared = f"{task.repo}-{content_hash(tests)[:8]}.json"
        write_atomically(self.folder / shared, f"{json.dumps(tests, indent=0)}\n".encode())
        lists = {key: abbreviated(getattr(task, key), tests) for key in ("fail_to_pass", "pass_to_pass")}
        task = replace(task, fail_to_pass=lists["fail_to_pass"], pass_to_pass=lists["pass_to_pass"])
        if isinstance(task.recipe.source, SdistSource):  # so that the folder holds none of a library's code
            task = replace(task, gold_patch=b"", recipe=task.recipe.model_copy(update={"seed_patch": b""}))
        if isinstance(source := task.recipe.source, FolderSource):
            task = replace(task, recipe=task.recipe.model_copy(update={"source": self._kept(source)}))
        settings = settings_of(task)
        del settings["tests"][max(lists, key=lambda key: len(lists[key]) or math.inf)]  # it is all the others
        settings["tests"] = {"all": f"../{shared}", **settings["tests"]}
        for name in ("environment", "tests"):
            inherited = self._defaults.get(name, {})
            settings[name] = {k: v for k, v in settings.get(name, {}).items() if v != inherited.get(k)}
        repository = self._project.tree.repository.path
        for table, key in (("source", "git"), ("source", "path"), ("environment", "dockerfile")):
            if key in settings[table]:
                settings[table][key] = portable(Path(settings[table][key]), self.folder, repository)
        shutil.rmtree(draft := self.folder / f".{task.id}", ignore_errors=True)
        write_task(task, draft, {name: value for name, value in settings.items() if value})
        draft.rename(self.folder / task.id)

    def _kept(self, source: FolderSource) -> FolderSource:
        """A copy beside the tasks, so that they still work when the user's folder has changed."""
        kept = self.folder.resolve() / f".{self._project.name}-{source.identity[:8]}"
        if not kept.exists():
            write_tree(entries(source.path), partial := kept.with_suffix(".partial"))
            partial.rename(kept)
        return FolderSource(path=kept)
