"""`Task`, whatever it was read from, and its hashes."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from scaffoldbench.files import content_hash
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.task.carving import Carving
from scaffoldbench.task.harbor_tests import HarborScript
from scaffoldbench.task.hidden_tests import HiddenTests
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.user_code import UserCode

# How release 0.1.0 started a SWE-bench image. Rows are hashed with this, however they are started now.
_HASHED_ROW_ACTIVATE = (
    "if [ -d /opt/miniconda3/envs/testbed ]; then source /opt/miniconda3/bin/activate testbed; fi"
)


@dataclass(frozen=True)
class UserVerifier:
    """The verifier that `:verifier=` names, with the settings that follow it."""

    code: UserCode
    settings: dict[str, str]

    @property
    def content(self) -> object:
        return self.code.hash(for_id=True), self.settings

    @property
    def handles_sandbox(self) -> bool:
        """Whether it starts the agent's sandbox or collects from it, which cannot be repeated later."""
        return hasattr(self.code.found, "start") or hasattr(self.code.found, "collect")


@dataclass(frozen=True)
class Task:
    """A problem for an agent: a statement, an environment, hidden tests and a known fix."""

    id: str
    statement: str
    recipe: Recipe
    tests: HiddenTests
    gold_patch: bytes = b""
    test_patch: bytes = b""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()
    repo: str = ""
    category: str = ""
    difficulty: str = ""
    origin: str = ""
    """`historical` for a bug that the project really had, `seeded` for one planted in it, or `carved`."""
    folder: Path | None = None
    """Where it was read from, unless it is a SWE-bench row."""
    row: dict[str, Any] = field(default_factory=dict, repr=False)
    """The SWE-bench row that it was read from, if any."""
    solution: HarborScript | None = None
    """The known fix of a Harbor task. Its `gold_patch`, if any, only serves to explain failures."""
    agent_timeout: float | None = None
    network: bool = False
    """Whether the agent's sandbox has the network."""
    unsupported: tuple[str, ...] = ()
    """What the task asks for and cannot have. Such a task is listed, and never run."""
    verifier: UserVerifier | None = None
    carving: Carving | None = None
    """The functions that a carved task asks for. `load_tasks` derives its patches from them."""

    @property
    def has_gold(self) -> bool:
        return bool(self.gold_patch.strip() or self.solution)

    @property
    def recipes(self) -> list[Recipe]:
        """Its own, and those of its other containers."""
        return list({repr(recipe): recipe for recipe in (self.recipe, *self.tests.recipes)}.values())

    @property
    def lacks_test_lists(self) -> bool:
        """Whether its tests are judged one by one, and none is named yet that a fix must make pass."""
        return self.tests.writes_report and not self.fail_to_pass

    @cached_property
    def hash(self) -> str:
        """Of all that `agent_hashes` and `grading_hashes` cover. Baselines store it, so it must be stable."""
        tests = self.tests
        if tests.judges_patch:
            expected = sorted(self.fail_to_pass), sorted(self.pass_to_pass)
            rest = [tests.content, tests.hashed_timeout, self.gold_patch, self.test_patch, expected]
        else:
            solution = self.solution and self.solution.content
            rest = [[tests.content, solution, self.agent_timeout, self.network], tests.hashed_timeout]
        optional = filter(None, [self.verifier and self.verifier.content, tests.agent_content])
        return content_hash(self.statement, self._environment_hash, *rest, *optional)

    @property
    def agent_hashes(self) -> dict[str, str]:
        """A hash for each thing that the agent can see. If one changes, its trials must run again."""
        return _hashes(
            statement=self.statement,
            environment=self._environment_hash,
            agent_timeout=self.agent_timeout,
            network=self.network,
            containers=self.tests.agent_content,
            sandbox=self.verifier and self.verifier.handles_sandbox and self.verifier.content,
        )

    @property
    def grading_hashes(self) -> dict[str, str]:
        """A hash for each thing that only grading uses. If one changes, stored patches are graded again."""
        tests, timeout = self.tests.content, self.tests.hashed_timeout
        if not self.tests.judges_patch:  # its patches and lists are among the files that these cover
            return _hashes(tests=tests, timeout=timeout, gold_patch=self.solution and self.solution.content)
        return _hashes(
            tests=tests,
            timeout=timeout,
            test_patch=self.test_patch,
            fail_to_pass=sorted(self.fail_to_pass),
            pass_to_pass=sorted(self.pass_to_pass),
            gold_patch=self.gold_patch,
            verifier=self.verifier and self.verifier.content,
        )

    def info(self) -> TaskInfo:
        return TaskInfo(
            id=self.id,
            hash=self.hash,
            agent_hashes=self.agent_hashes,
            grading_hashes=self.grading_hashes,
            repo=self.repo,
            category=self.category,
            difficulty=self.difficulty,
            gold_files=tuple(changed_paths(self.gold_patch)),
        )

    @cached_property
    def _environment_hash(self) -> str:
        hashed = {"activate": _HASHED_ROW_ACTIVATE} if self.row else {}
        return self.recipe.model_copy(update=hashed).hash


def _hashes(**parts: object) -> dict[str, str]:
    """Empty parts are left out, so that adding an optional part changes nothing."""
    return {key: content_hash(value)[:10] for key, value in parts.items() if value}
