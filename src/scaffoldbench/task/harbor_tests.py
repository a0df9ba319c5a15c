"""What a Harbor task starts and runs, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from scaffoldbench.sandbox.project import MAIN, Healthcheck, Project
from scaffoldbench.task.hidden_tests import HiddenTests
from scaffoldbench.task.recipe import Recipe

ARTIFACTS = "/logs/artifacts"
VERIFIER_LOGS = "/logs/verifier"
AGENT_LOGS = "/logs/agent"
TEST_SCRIPT = "/tests/test.sh"


@dataclass(frozen=True)
class HarborScript:
    """A script, which goes into the sandbox with the rest of its folder."""

    path: Path
    folder_hash: str
    env: dict[str, str]
    folders: tuple[Path, ...] = ()
    """Copied in this order: the task's, then a step's. Empty if the image has the script already."""

    @property
    def content(self) -> object:
        return self.folder_hash, self.env


@dataclass(frozen=True)
class Deployment:
    """The containers of the agent, or of a separate verifier."""

    recipe: Recipe
    project: Project = field(default_factory=Project)
    sidecars: Mapping[str, Recipe] = field(default_factory=dict)
    upload: Path | None = None
    """A folder whose files are copied to the working directory."""
    healthcheck: Healthcheck | None = None
    online: bool = False
    """Whether they have the network while they start."""

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        return self.recipe, *self.sidecars.values()


@dataclass(frozen=True)
class Hook:
    """A command that runs once the agent has stopped, before its service's artifacts are taken."""

    command: str
    service: str = MAIN
    timeout: float = 60
    user: str = ""


@dataclass(frozen=True)
class Artifact:
    """A file or folder that is taken from a service."""

    path: str
    service: str = MAIN
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verification:
    """How one step is judged."""

    script: HarborScript
    timeout: float
    user: str = ""
    online: bool | None = False
    """`None` leaves it to the runner's `grading_network`."""
    hooks: tuple[Hook, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    separate: Deployment | None = None
    """Where the script runs, if not in the agent's own containers."""
    applies_patch: bool = False
    """Whether the agent's patch is applied there, as in SWE-bench Pro."""


@dataclass(frozen=True)
class Step:
    """One instruction, and its verifier. A task with no `steps` has one, with no name."""

    name: str
    statement: str
    verification: Verification
    solution: HarborScript | None = None
    agent_timeout: float | None = None
    online: bool = False
    workdir: Path | None = None
    """A folder that is copied to the working directory first. Its `setup.sh` is then run."""
    healthcheck: Healthcheck | None = None
    min_rewards: Mapping[str, float] = field(default_factory=dict)
    """Below any of these, the later steps are not run."""


@dataclass(frozen=True)
class HarborTests(HiddenTests):
    """Scripts that write a reward, from the state of the sandbox or from what is taken out of it."""

    judges_patch: ClassVar[bool] = False

    deployment: Deployment
    steps: tuple[Step, ...]
    """Empty only in a task that is `unsupported`."""
    strategy: Literal["mean", "final"] = "mean"
    agent_extras: object = None
    """What else the agent meets, beyond the task's statement and recipe."""
    grading_extras: object = None
    """What else decides the verdict, beyond the last script."""
    could_be_online: tuple[bool, ...] = (False,)
    """For each step, whether Harbor would give the agent the network and the user has not chosen."""
    timeout: float = 600
    command: str = TEST_SCRIPT

    @property
    def script(self) -> HarborScript | None:
        return self.steps[-1].verification.script if self.steps else None

    @property
    def has_steps(self) -> bool:
        return any(step.name for step in self.steps)

    @property
    def judges_sandbox(self) -> bool:
        return self.has_steps or not all(step.verification.separate for step in self.steps)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        deployments = (self.deployment, *(step.verification.separate for step in self.steps))
        return tuple(recipe for each in deployments if each for recipe in each.recipes)

    @property
    def content(self) -> object:
        script = self.script and self.script.content
        return [script, self.grading_extras] if self.grading_extras else script

    @property
    def agent_content(self) -> object:
        return self.agent_extras

    @property
    def hashed_timeout(self) -> float:
        return float(self.timeout)
