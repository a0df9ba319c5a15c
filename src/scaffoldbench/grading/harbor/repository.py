"""The git repository of a Harbor task that has one, from which the agent's patch is kept."""

import shlex
from dataclasses import dataclass
from typing import Self

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.collect import StartingState, collect_patch, record_start
from scaffoldbench.grading.harbor.deployed import SETUP_SECONDS
from scaffoldbench.grading.protocol import Submission
from scaffoldbench.sandbox.protocol import MAX_OUTPUT_BYTES, Completed, Sandbox
from scaffoldbench.sandbox.wrapper import SandboxWrapper
from scaffoldbench.task.environment import Environment

# SWE-bench Pro has its repository in one of the last two, whatever the working directory is.
_FIND = r"""
for folder in "$PWD" /app /testbed; do
    git --git-dir="$folder/.git" rev-parse --verify HEAD > /dev/null 2>&1 && printf %s "$folder" && exit
done
"""


@dataclass(frozen=True)
class _InFolder(SandboxWrapper):
    folder: str

    def run(self, command: str, *, timeout: float, max_output: int = MAX_OUTPUT_BYTES) -> Completed:
        script = f"cd {shlex.quote(self.folder)} || exit\n{command}"
        return self.inner.run(script, timeout=timeout, max_output=max_output)


def in_repository(sandbox: Sandbox) -> Sandbox:
    """The sandbox with its commands running in the repository."""
    if not (found := sandbox.run(_FIND, timeout=SETUP_SECONDS)).ok:
        raise InfraError("The task is graded by its patch, but its image has no git repository.")
    return _InFolder(sandbox, found.text)


@dataclass(frozen=True)
class Repository:
    sandbox: Sandbox
    start: StartingState
    environment: Environment

    @classmethod
    def find(cls, sandbox: Sandbox, environment: Environment, *, required: bool) -> Self | None:
        """The start is recorded in each sandbox, since an entry point or a step's setup may change it."""
        try:
            inside = in_repository(sandbox)
            return cls(inside, record_start(inside), environment)
        except InfraError:
            if required:
                raise
            return None

    def changes(self) -> Submission:
        return collect_patch(self.sandbox, self.start, self.environment)
