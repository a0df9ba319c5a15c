"""The `[gate]` and `[early_stop]` tables of an experiment file."""

from pathlib import Path

from pydantic import Field

from scaffoldbench.config import Config


class GateRules(Config):
    """How much worse than its baseline a run may be before the gate counts it as a regression."""

    tolerance: float = Field(default=0, ge=0, lt=100)
    """The tolerated drop in solve rate and in Pass^k, in percentage points."""
    cost_tolerance: float = Field(default=10, ge=0)
    """The tolerated rise in cost per trial, in percent."""
    max_missing: float = Field(default=10, ge=0, le=100)
    """Percent of an arm's trials, or of its baseline's tasks, that may have no verdict."""
    confirm_cost_usd: float = Field(default=0, ge=0)
    """What `nightly` may spend on reruns before it fails a night, beyond `max_cost_usd`. 0 turns them off."""
    confirm_attempts: int | None = Field(default=None, gt=0, le=1000)
    """How often each suspect task is run again. By default, three more times than the night ran it."""

    def rerun_attempts(self, k: int) -> int:
        return self.confirm_attempts or k + 3


class EarlyStop(Config):
    """Settings for stopping a run as soon as an anytime-valid test is significant."""

    baseline_arm: str | None = None
    """The arm that the others are compared with. By default, the first."""
    baseline: Path | None = None
    """A stored baseline to compare every arm with instead. The run then stops only for a regression."""
    margin: float | None = Field(default=None, ge=0, lt=100)
    """The non-inferiority margin: the acceptable loss of solve rate, in percentage points."""
