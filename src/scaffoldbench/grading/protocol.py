"""What grading gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task

Status = Literal["passed", "xfail", "skipped", "missing", "failed", "error"]


@dataclass(frozen=True)
class Verdict:
    resolved: bool
    """The strict verdict."""
    resolved_official: bool | None = None
    """The swebench package's verdict. `None` for a task that is no SWE-bench row."""
    reason: str = ""
    """Why it is not resolved, or why the two verdicts differ."""
    tests: Mapping[str, Status] = field(default_factory=dict)
    """Every test that was seen, and every expected one."""
    output: bytes = b""
    repeatable: bool = True
    """False after a timeout or a broken sandbox, which the same patch might not meet again."""


class Grader(Protocol):
    def __call__(self, task: Task, patch: bytes, environment: Environment, *, network: bool) -> Verdict:
        """Judge a patch in fresh sandboxes, and remove them. Only infrastructure raises (`InfraError`)."""
