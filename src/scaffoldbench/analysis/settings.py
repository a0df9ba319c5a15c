"""What an experiment's file can say about decisions."""

from pathlib import Path

from pydantic import Field

from scaffoldbench.config import Config


class GateRules(Config):
    """How much worse than its baseline a run may be, beyond noise."""

    tolerance: float = Field(default=0, ge=0, lt=100)
    """Points of solve rate and of Pass^k."""
    cost_tolerance: float = Field(default=10, ge=0)
    """Percent of the cost of a trial."""
    max_missing: float = Field(default=10, ge=0, le=100)
    """Percent of an arm's trials, or of its baseline's tasks, that may have no verdict."""


class EarlyStop(Config):
    """Stop a run once an anytime-valid test has decided."""

    baseline_arm: str | None = None
    """What the other arms are compared with. By default, the first."""
    baseline: Path | None = None
    """A stored baseline to compare every arm with instead. The run then stops only for a regression."""
    margin: float | None = Field(default=None, ge=0, lt=100)
    """The loss of solve rate, in points, that would not matter."""
