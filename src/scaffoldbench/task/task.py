"""A task, whatever it was read from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scaffoldbench.files import content_hash
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.recipe import Recipe

_GRADED_BY = ("eval_script", "log_parser", "eval_type")


@dataclass(frozen=True)
class CommandTests:
    """Tests that a command runs, after the hidden tests are applied."""

    command: str
    """Writes JUnit XML to `{report}`. A command with no `{report}` is judged by its exit code."""
    timeout: float = 600

    @property
    def writes_report(self) -> bool:
        return "{report}" in self.command


@dataclass(frozen=True)
class SwebenchTests:
    """Tests that a SWE-bench row's `eval_script` runs and its `log_parser` reads."""

    row: dict[str, Any]
    timeout: float = 1800


@dataclass(frozen=True)
class HarborScript:
    """A script, which goes into the sandbox with the rest of its folder."""

    path: Path
    folder_hash: str
    env: dict[str, str]


@dataclass(frozen=True)
class HarborTests:
    """A verifier that judges the sandbox itself, once the agent has stopped."""

    verifier: HarborScript | None
    """`None` only beside something `unsupported`."""
    solution: HarborScript | None
    timeout: float
    agent_timeout: float | None
    allows_network: bool
    unsupported: tuple[str, ...] = ()
    """What the task asks for and cannot have. Such a task is listed, and never run."""
    network: bool = False

    @property
    def content(self) -> list[object]:
        scripts = [script and (script.folder_hash, script.env) for script in (self.verifier, self.solution)]
        return [*scripts, self.agent_timeout, self.network]


@dataclass(frozen=True)
class Task:
    id: str
    statement: str
    recipe: Recipe
    tests: CommandTests | SwebenchTests | HarborTests
    gold_patch: bytes = b""
    test_patch: bytes = b""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()
    repo: str = ""
    category: str = ""
    difficulty: str = ""
    origin: str = ""
    """`historical` for a bug that the project really had, `seeded` for one planted in it."""
    folder: Path | None = None

    @property
    def lacks_test_lists(self) -> bool:
        """Whether its tests are judged one by one, and none is named yet that a fix must make pass."""
        return isinstance(self.tests, CommandTests) and self.tests.writes_report and not self.fail_to_pass

    @cached_property
    def hash(self) -> str:
        """Changes with anything that could change a trial or its verdict, and with nothing else."""
        tests = self.tests
        if isinstance(tests, HarborTests):
            return content_hash(self.statement, self.recipe.hash, tests.content, float(tests.timeout))
        how = tests.command if isinstance(tests, CommandTests) else [tests.row.get(c) for c in _GRADED_BY]
        expected = sorted(self.fail_to_pass), sorted(self.pass_to_pass)
        patches = self.gold_patch, self.test_patch
        return content_hash(self.statement, self.recipe.hash, how, float(tests.timeout), *patches, expected)

    def info(self) -> TaskInfo:
        return TaskInfo(
            id=self.id,
            hash=self.hash,
            repo=self.repo,
            category=self.category,
            difficulty=self.difficulty,
            gold_files=tuple(changed_paths(self.gold_patch)),
        )
