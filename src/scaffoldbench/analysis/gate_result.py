"""The gate's result, as `gate --json` prints it and `gate.json` stores it."""

from typing import Literal

from pydantic import Field

from scaffoldbench.analysis.checks import SPEND_METRICS, Metric
from scaffoldbench.analysis.decline import Decline
from scaffoldbench.analysis.pairing import CauseChange, Flip, LeftOut
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.record.base import Record

Status = Literal["passed", "regressed", "incomplete"]


class GateCheck(Record):
    """The result of testing one metric of one arm."""

    metric: Metric
    k: int
    baseline: float
    candidate: float
    p_value: float | None
    """One-sided, against a loss within the tolerance. `None` for a built-in model, which has no noise."""
    level: float
    """The significance level: the check fails, or is suspect, at this p-value or below."""
    regressed: bool
    culprits: list[str]
    """If the check failed, the tasks that got worse, the largest change first."""
    threshold: float | None = None
    """About the best `candidate` that would reach that level. `None` if no value would."""
    only_tasks: int | None = None
    """How many tasks it rests on, if the others have too few attempts."""
    suspect: bool = False
    """Whether its reruns decide, in a gate that confirms."""

    @property
    def is_spend(self) -> bool:
        return self.metric in SPEND_METRICS


class RerunCheck(GateCheck):
    """A suspect check, tested again."""

    against: Literal["control", "baseline"]
    """The reruns are compared with the control. With the baseline, the night's own trials count too."""


class Confirmation(Record):
    """What the reruns of one arm showed."""

    earlier_nights: int
    """The nights since the baseline that are in the control."""
    control_rerun: bool
    """Whether the baseline's arm is run again for the control."""
    has_control: bool
    tasks: list[str]
    """Those to run again. Empty if no check is suspect."""
    attempts: int
    checks: list[RerunCheck]
    """Empty if the reruns are not needed, or not complete."""


class ArmGate(Record):
    """The gate's result for one arm."""

    arm: str
    status: Status
    tasks: int
    checks: list[GateCheck]
    missing: list[str]
    """The reasons why there is too little data for the arm to pass."""
    smallest_drop: float | None
    """The smallest drop in solve rate that would have failed. `None` if none would, if the arm did not pass,
    or if reruns decide."""
    fell: list[Flip]
    causes: list[CauseChange]
    built_in_model: str | None
    usage_estimated: bool
    cache_rate_guessed: bool
    differences: list[str]
    left_out: list[LeftOut]
    trials_not_counted: int
    confirmation: Confirmation | None = None
    """`None` if the night's own trials decide."""
    lacks_only_reruns: bool = False

    def leaves_undecided(self, check: GateCheck) -> bool:
        """A check that is not suspect needs no reruns."""
        return check.suspect if self.lacks_only_reruns else bool(self.missing)


class NightSpend(Record):
    """What a night with reruns paid, in dollars. `None` where a price is unknown."""

    total_usd: float | None
    reruns_usd: float | None


class GateResult(Record):
    """The gate's result for a run."""

    status: Status
    run: str
    baseline: tuple[str, ...]
    rules: GateRules
    arms: list[ArmGate]
    arms_missing: list[str]
    """In the baseline, and not in the run."""
    arms_not_gated: list[str]
    """In the run, and not in the baseline."""
    stopped_early: str | None
    warnings: list[str]
    declines: list[Decline] = Field(default_factory=list)
    """Trends in the history up to this night. They never change the status."""
    spend: NightSpend | None = None
    """`None` if nothing was rerun."""
    trial_lines: int | None = None
    """How many lines the run's `trials.jsonl` had, which shows whether it has changed since."""
