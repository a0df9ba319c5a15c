"""The lines of `trials.jsonl`."""

from typing import Literal, NamedTuple

from pydantic import Field

from scaffoldbench.record.base import Record
from scaffoldbench.record.usage import Usage

INTERRUPTED = "interrupted"
INFRA_ERROR = "infra_error"

Status = Literal["graded", "ungraded", "infra_error"]


class TrialKey(NamedTuple):
    task_id: str
    task_hash: str
    arm_id: str
    attempt: int


class Trial(Record):
    task_id: str
    task_hash: str = ""
    arm: str
    arm_id: str
    attempt: int
    status: Status
    """`ungraded`: the agent was interrupted, or it finished and its patch still awaits a verdict."""
    stop: str
    """Why the agent stopped. docs/run-folder.md lists the reasons."""
    resolved: bool | None = None
    """The strict verdict. `None` unless graded."""
    resolved_official: bool | None = None
    """The swebench package's verdict. `None` where there is none."""
    reason: str = ""
    """Why it is not resolved, or why the two verdicts differ."""
    error: str = ""
    """The infrastructure fault that kept it from being graded."""
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    usage_estimated: bool = False
    cost_usd: float | None = None
    """What the trial is charged, as if it had run alone. `None` when a price is unknown."""
    private_cost_usd: float | None = None
    """The same, had it read no cache entry that another trial wrote."""
    spent_usd: float | None = None
    """What this line added to the bill: less for a shared prefix, and 0 when only grading was repeated."""
    spent_at_least_usd: float = 0.0
    """The part of that whose price is known, which is what a resumed run's ceiling goes by."""
    seconds: float = 0.0
    grading_seconds: float = 0.0
    finished_at: float = 0.0
    counts: dict[str, int] = Field(default_factory=dict)
    """Tallies from the trace, such as `compactions`, so that a report need not open it."""
    folder: str | None = None
    """Where its trace, patch and test output are, relative to the run."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task_id, self.task_hash, self.arm_id, self.attempt)

    @property
    def awaits_grading(self) -> bool:
        return self.status == "ungraded" and self.stop != INTERRUPTED
