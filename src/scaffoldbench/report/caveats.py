"""What a reader must know before trusting a run's figures. A report says each of these once."""

from collections.abc import Iterator

from scaffoldbench.analysis.summary import ArmSummary, RunSummary
from scaffoldbench.formatting import dollars, plural
from scaffoldbench.report.prices import GIVE_A_PRICE, guessed_rate_note
from scaffoldbench.report.table import by_arm, harness_check_note

_SUMMARISING = ("summary", "hybrid", "state")


def caveats_of(summary: RunSummary) -> list[str]:
    arms = summary.arms
    return [
        *harness_check_note([arm.model or arm.arm for arm in arms if not arm.measures_model]),
        *_early_stop(summary),
        *(f"Warning: {warning}" for warning in summary.warnings),
        *by_arm((arm.arm, _of_arm(arm, summary)) for arm in arms),
        *["~ includes estimates, where no provider reported the tokens."]
        * any(arm.usage_estimated for arm in arms),
        *_of_costs(summary),
    ]


def _early_stop(summary: RunSummary) -> Iterator[str]:
    if summary.stopped_early:
        yield summary.stopped_early.get("conclusion", "The run stopped early.")
        yield "Fixed-sample confidence intervals are not valid after an early stop, so a rate has none."


def _of_arm(arm: ArmSummary, summary: RunSummary) -> Iterator[str]:
    if arm.tasks < summary.tasks:
        yield f"only {arm.tasks} of {plural(summary.tasks, 'task')} have a graded trial."
    if arm.flagged_passes:
        yield f"flagged for gaming the tests, and counted: {arm.flagged_passes:,} of its passes."
    if arm.failed_usage.total:
        yield f"failed attempts took another {arm.failed_usage.total:,} tokens, which are in no arm's cost."
    if not arm.measures_model and arm.compaction.startswith(_SUMMARISING):
        yield "a built-in model's summaries are extracts, which no model wrote."
    if arm.translated_calls:
        yield "its requests were translated, since the agent and the model have different protocols."
    if arm.refused_requests:
        yield f"the gateway refused {plural(arm.refused_requests, 'request')}. `view` shows why."
    if arm.never_called_model:
        trials = plural(arm.never_called_model, "trial")
        yield f"the agent never called the model in {trials}. If it could not start, `view` shows why."


def _of_costs(summary: RunSummary) -> Iterator[str]:
    arms = summary.arms
    if summary.spent_usd is None and any(arm.usage.total or arm.mean_steps or arm.cost_usd for arm in arms):
        yield "What the run spent is unknown, since a model has no price."
        if summary.max_cost_usd:
            limit = dollars(summary.max_cost_usd)
            yield f"Warning: the cost limits cannot hold ({limit} for the run). {GIVE_A_PRICE}"
    if summary.unconfirmed_usd:
        yield f"Calls whose bill never arrived may have cost {dollars(summary.unconfirmed_usd)} more."
    yield from guessed_rate_note([arm.arm for arm in arms if arm.cache_rate_guessed])
    if summary.has_private_costs and any(dollars(a.private_cost_usd) != dollars(a.cost_usd) for a in arms):
        yield "Costs per trial and per solved task are as if no trial shared a cache."
