"""The mining log: the outcome of each commit, from which mining resumes."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from scaffoldbench.record.base import Record
from scaffoldbench.record.journal import read_journal
from scaffoldbench.record.usage import Usage

LOG = "mining.jsonl"

Outcome = Literal[
    "task",
    "no_parent",
    "batch",
    "no_source",
    "no_tests",
    "only_renames",
    "too_large",
    "duplicate",
    "undetected",
    "environment",
    "unsound",
    "flaky",
]

OUTCOME_DESCRIPTIONS: dict[Outcome, str] = {
    "task": "became a task",
    "no_parent": "has no parent to start from",
    "batch": "merges many changes, which are taken one by one",
    "no_source": "changes no source code",
    "no_tests": "changes no test",
    "only_renames": "only renames source files",
    "too_large": "is too large",
    "duplicate": "repeats the fix of another task",
    "undetected": "has no environment that can be detected",
    "environment": "has an environment that could not be built or started",
    "unsound": "has tests that do not distinguish the fix from no fix",
    "flaky": "has tests that give a different verdict from run to run",
}

RESCUES: dict[Outcome, str] = {
    "no_parent": "The rest of the history, if the clone is shallow: `git fetch --unshallow`.",
    "no_tests": "A test of your own: `tasks new --fix COMMIT` starts the task.",
    "too_large": "A higher --max-lines.",
    "undetected": "A --test-command, with --apt, --image or --dockerfile for its tools.",
    "environment": "What the error asks for, with --apt, --pip or --setup, or an --image with the toolchain.",
    "unsound": "A test of your own that fails without the fix: `tasks new --fix COMMIT` starts the task.",
    "flaky": "A --test-command that makes the tests repeatable, or --workers 1 if they depend on timing.",
}
"""The usual one for each outcome. A commit with any other outcome holds no task of its own."""


class Dropped(Exception):
    """Raised when a commit cannot become a task, with the reason, and what would rescue it."""

    def __init__(self, outcome: Outcome, detail: str = "", rescue: str = "") -> None:
        super().__init__(outcome, detail)
        self.outcome = outcome
        self.detail = detail
        self.rescue = rescue or RESCUES.get(outcome, "")

    @property
    def log_fields(self) -> dict[str, str]:
        return {"outcome": self.outcome, "detail": self.detail, "rescue": self.rescue}


class MiningEntry(Record):
    """One line of the mining log: the outcome of one commit."""

    format_version: Literal[1] = 1
    commit: str
    subject: str
    settings: str
    """A hash of the mining options. A dropped commit is tried again if they change."""
    outcome: Outcome
    detail: str = ""
    rescue: str = ""
    """What would make a dropped commit a task."""
    task: str = ""
    fingerprint: str = ""
    flags: tuple[str, ...] = ()
    """Possible problems with the task's statement."""
    left_out: tuple[str, ...] = ()
    """The tests that are in neither list, because they read private code."""
    issues: tuple[int, ...] = ()
    """The numbers of the issues that the statement is from."""
    notes: tuple[str, ...] = ()
    output: str = ""
    """The path of the saved output of the test run that went wrong."""
    seconds: float = 0.0
    usage: Usage = Field(default_factory=Usage)
    """The tokens that a model used to write the statement."""
    cost_usd: float | None = 0.0


def read_mining_log(suite: Path) -> list[MiningEntry]:
    """Read every entry of a suite's mining log. If a commit has several, the last is the current one."""
    return read_journal(suite / LOG, MiningEntry.model_validate_json) if (suite / LOG).exists() else []
