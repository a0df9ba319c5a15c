"""`run.json`: everything that went into a run."""

from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from scaffoldbench.config import Config
from scaffoldbench.record.base import Record

FORMAT_VERSION = 1


class Limits(Config):
    """What one trial may use. Reaching a limit ends the trial, which is graded and counts."""

    max_steps: int = Field(default=100, gt=0)
    max_tokens: int = Field(default=10_000_000, gt=0)
    """All four counts of every call, summed."""
    max_seconds: float = Field(default=1800, gt=0)
    """Waiting on a rate limit or an outage is not counted."""
    max_cost_usd: float = Field(default=3, gt=0)
    command_seconds: float = Field(default=120, gt=0)
    """A command that takes longer is killed, and the trial goes on."""


class ArmInfo(Record):
    id: str
    label: str
    model: str = ""
    scaffold: str = ""
    compaction: str = "none"
    measures_model: bool = True
    """False for `reference`, `nothing`, `gold` and replays, which check the harness."""
    content: dict[str, Any] = Field(default_factory=dict)
    """All that `id` is a hash of: the resolved scaffold, parameters, limits and source hashes."""

    @property
    def names(self) -> tuple[str, str, str]:
        """What pairs this arm with its counterpart in another run."""
        return self.scaffold or self.label, self.compaction, self.model


class TaskInfo(Record):
    id: str
    hash: str = ""
    repo: str = ""
    category: str = ""
    difficulty: str = ""
    gold_files: tuple[str, ...] = ()
    image_id: str | None = None


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    name: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    k: int = 1
    arms: tuple[ArmInfo, ...]
    tasks: tuple[TaskInfo, ...]
    """In the planned order."""
    experiment: dict[str, Any] = Field(default_factory=dict)
    limits: dict[str, Any] = Field(default_factory=dict)
    runner: dict[str, Any] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    stopped_early: dict[str, Any] | None = None
    """Set when a sequential test decided before every trial had run. Ordinary intervals do not hold then."""
