"""An arm's figures as text, spelled the same in every report."""

from scaffoldbench.analysis.estimators import Estimate
from scaffoldbench.analysis.summary import ArmSummary, RunSummary
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent


def rate_with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return UNDEFINED
    interval = f" [{estimate.ci[0] * 100:.0f}, {estimate.ci[1] * 100:.0f}]" if estimate.ci else ""
    return percent(estimate.value) + interval


def tokens(arm: ArmSummary, number: float) -> str:
    """`~` marks an estimate."""
    return "~" * bool(number and arm.usage_estimated) + count(number)


def money(arm: ArmSummary, amount: float | None) -> str:
    """`~` marks an amount that rests on estimated tokens or a guessed rate."""
    return "~" * bool(amount and (arm.usage_estimated or arm.cache_rate_guessed)) + dollars(amount)


def cost_per_trial(summary: RunSummary, arm: ArmSummary) -> str:
    return money(arm, summary.unit_costs(arm)[0]) if arm.trials else UNDEFINED


def cost_per_solved(summary: RunSummary, arm: ArmSummary) -> str:
    return money(arm, summary.unit_costs(arm)[1]) if arm.resolved else UNDEFINED
