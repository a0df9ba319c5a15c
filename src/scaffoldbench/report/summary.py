"""The results tables that `run` and `report` print: pass rates, verdicts, tokens, costs and stop reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scaffoldbench.analysis.estimators import Estimate
from scaffoldbench.analysis.summary import ArmSummary, PassRates, RunSummary, summarise, useful_usage
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, plural
from scaffoldbench.record.folder import Run
from scaffoldbench.report.behaviour import behaviour_tables
from scaffoldbench.report.compactions import compaction_table
from scaffoldbench.report.failures import failure_tables
from scaffoldbench.report.prices import GIVE_A_PRICE, guessed_rate_note
from scaffoldbench.report.table import Table, by_arm, harness_check_note, print_tables

_EVERY_K_UP_TO = 10
_ROUND_KS = (1, 2, 3, 4, 5, 10, 20, 50, 100)
_REWARDS_SHOWN = 12
_ERRORS_SHOWN = 3
_SUMMARISING = ("summary", "hybrid", "state")


def print_report(run: Run) -> None:
    """Print a run's results tables and behaviour tables."""
    print_tables([*summary_tables(summarise(run)), *behaviour_tables(run)])


def summary_tables(summary: RunSummary) -> list[Table]:
    builders = (_rates, _rewards, _not_counted, _verdicts, _disagreements, _tokens, _costs, _stops)
    tables = (build(summary) for build in (*builders, compaction_table))
    return [*filter(None, tables), *failure_tables(summary)]


def rate_with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return UNDEFINED
    interval = f" [{estimate.ci[0] * 100:.0f}, {estimate.ci[1] * 100:.0f}]" if estimate.ci else ""
    return percent(estimate.value) + interval


def _harness_check(arms: Sequence[ArmSummary]) -> list[str]:
    return harness_check_note([arm.model or arm.arm for arm in arms if not arm.measures_model])


def _rates(summary: RunSummary) -> Table:
    rows = [
        [
            *([arm.arm, f"{arm.resolved} of {arm.trials}"] if rates.k == 1 else ["", ""]),
            str(rates.k),
            *(
                rate_with_interval(estimate if rates.tasks == arm.tasks else None)
                for estimate in (rates.pass_at_k, rates.pass_hat_k)
            ),
        ]
        for arm in summary.arms
        for rates in _shown(arm.rates)
    ]
    notes = ["pass@k: at least one of k attempts passes. Pass^k: all k pass."]
    if summary.stopped_early:
        notes.append(summary.stopped_early.get("conclusion", "The run stopped early."))
        notes.append("Fixed-sample confidence intervals are not valid after an early stop, so none is given.")
    else:
        notes[0] += " [95% confidence interval]"
    notes += [f"Warning: {warning}" for warning in summary.warnings]
    notes += by_arm((arm.arm, _missing_attempt_notes(arm, summary.tasks)) for arm in summary.arms)
    notes += by_arm(
        (arm.arm, [f"flagged for gaming the tests, and counted: {arm.flagged_passes:,} of its passes."])
        for arm in summary.arms
        if arm.flagged_passes
    )
    notes += by_arm((arm.arm, _gateway_notes(arm)) for arm in summary.arms)
    return Table(
        f"{summary.name}: {plural(summary.tasks, 'task')}, {plural(summary.k, 'attempt')} each",
        ["arm", "solved", "k", "pass@k", "Pass^k"],
        rows,
        [*notes, *_harness_check(summary.arms)],
    )


def _shown(rates: Sequence[PassRates]) -> list[PassRates]:
    return [row for row in rates if len(rates) <= _EVERY_K_UP_TO or row.k in (*_ROUND_KS, len(rates))]


def _missing_attempt_notes(arm: ArmSummary, planned_tasks: int) -> Iterator[str]:
    if arm.tasks < planned_tasks:
        yield f"only {arm.tasks} of {plural(planned_tasks, 'task')} have a graded trial."
    for rates in _shown(arm.rates):
        if rates.tasks < arm.tasks:
            note = (
                f"undefined at k={rates.k}, since only {rates.tasks} of "
                f"{plural(arm.tasks, 'task')} have {rates.k} graded attempts."
            )
            if not (rates.pass_at_k and rates.pass_hat_k):
                yield note
                return
            any_pass, all_pass = percent(rates.pass_at_k.value), percent(rates.pass_hat_k.value)
            yield f"{note} On those alone: pass@{rates.k} {any_pass}, Pass^{rates.k} {all_pass}."


def _gateway_notes(arm: ArmSummary) -> Iterator[str]:
    if arm.translated_calls:
        yield "its requests were translated, since the agent and the model have different protocols."
    if arm.refused_requests:
        yield f"the gateway refused {plural(arm.refused_requests, 'request')}. `view` shows why."
    if arm.never_called_model:
        trials = plural(arm.never_called_model, "trial")
        yield f"the agent never called the model in {trials}. If it could not start, `view` shows why."


def _rewards(summary: RunSummary) -> Table | None:
    """Unless they say no more than the pass rates."""
    names = list(dict.fromkeys(name for arm in summary.arms for name in arm.mean_rewards))
    rates = [{"reward": round(arm.resolved / max(arm.trials, 1), 9)} for arm in summary.arms]
    means = [{name: round(mean, 9) for name, mean in arm.mean_rewards.items()} for arm in summary.arms]
    if all(each in ({}, rate) for each, rate in zip(means, rates, strict=True)):
        return None
    rows = [
        [name, *(f"{each[name]:.4g}" if name in each else UNDEFINED for each in means)]
        for name in names[:_REWARDS_SHOWN]
    ]
    notes = _harness_check(summary.arms)
    return Table("Mean rewards", ["reward", *(arm.arm for arm in summary.arms)], rows, notes)


def _not_counted(summary: RunSummary) -> Table | None:
    arms = [arm for arm in summary.arms if arm.infra_errors or arm.ungraded or arm.missing]
    if not arms:
        return None
    errors = sum((Counter(arm.errors) for arm in arms), Counter[str]())
    return Table(
        "Trials that count as neither a pass nor a failure",
        ["arm", "infrastructure errors", "not graded", "not run"],
        [[arm.arm, count(arm.infra_errors), count(arm.ungraded), count(arm.missing)] for arm in arms],
        [f"{plural(times, 'trial')}: {error:.600}" for error, times in errors.most_common(_ERRORS_SHOWN)],
    )


def _verdicts(summary: RunSummary) -> Table | None:
    arms = [arm for arm in summary.arms if arm.official_trials]
    if not arms:
        return None
    differing = Counter(disagreement.arm for disagreement in summary.disagreements)
    return Table(
        "Trials resolved, by each verdict",
        ["arm", "strict", "official", "disagreements"],
        [
            [
                arm.arm,
                f"{arm.resolved} of {arm.trials}",
                f"{arm.resolved_official} of {arm.official_trials}",
                count(differing[arm.arm]),
            ]
            for arm in arms
        ],
        ["All other figures use the strict verdict.", *_harness_check(arms)],
    )


def _disagreements(summary: RunSummary) -> Table | None:
    words = {True: "resolved", False: "not resolved"}
    notes = [
        f"{item.task_id} ({item.arm}, attempt {item.attempt}): official {words[item.resolved_official]}, "
        f"strict {words[item.resolved]}: {item.reason or 'no reason was recorded'}"
        for item in summary.disagreements
    ]
    return Table("Where the verdicts disagree", notes=notes) if notes else None


def _tokens(summary: RunSummary) -> Table | None:
    arms = summary.arms
    if not any(arm.usage.total or arm.mean_steps for arm in arms):
        return None
    rows = [
        [arm.arm, *(_mark_estimate(arm, count(tokens)) for _, tokens in useful_usage(arm))] for arm in arms
    ]
    notes = ["~ includes estimates, where no provider reported the tokens."] * any(
        arm.usage_estimated for arm in arms
    )
    notes += by_arm(
        (arm.arm, [f"failed attempts took another {arm.failed_usage.total:,} tokens."])
        for arm in arms
        if arm.failed_usage.total
    )
    columns = ["arm", "input (uncached)", "cache read", "cache write", "output"]
    return Table("Tokens", columns, rows, [*notes, *_harness_check(arms)])


def _costs(summary: RunSummary) -> Table | None:
    arms = summary.arms
    if not any(arm.usage.total or arm.mean_steps or arm.cost_usd for arm in arms):
        return None

    def money(arm: ArmSummary, amount: float | None, units: int = 1) -> str:
        if not units:
            return UNDEFINED
        return "~" * bool(amount and (arm.usage_estimated or arm.cache_rate_guessed)) + dollars(amount)

    columns = {
        "arm": [arm.arm for arm in arms],
        "cost": [money(arm, arm.cost_usd) for arm in arms],
        "with a private cache": [money(arm, arm.private_cost_usd) for arm in arms],
        "per trial": [money(arm, arm.cost_per_trial_usd, arm.trials) for arm in arms],
        "per solved task": [money(arm, arm.cost_per_solved_usd, arm.resolved) for arm in arms],
    }
    notes = [f"The run spent {dollars(summary.spent_usd)} in all."]
    if summary.spent_usd is None:
        notes = ["What the run spent is unknown, since a model has no price."]
        if summary.max_cost_usd:
            limit = dollars(summary.max_cost_usd)
            notes.append(f"Warning: the cost limits cannot hold ({limit} for the run). {GIVE_A_PRICE}")
    elif any(arm.failed_usage.total for arm in arms):
        notes[0] += " That includes failed attempts, which are in no arm's cost."
    if summary.unconfirmed_usd:
        notes.append(f"Calls whose bill never arrived may have cost {dollars(summary.unconfirmed_usd)} more.")
    notes += guessed_rate_note([arm.arm for arm in arms if arm.cache_rate_guessed])
    if any(arm.private_cost_usd for arm in arms):
        notes.append("With a private cache: the cost if trials had not shared the provider's prompt cache.")
    else:
        del columns["with a private cache"]
    rows = list(zip(*columns.values(), strict=True))
    return Table("Cost", list(columns), rows, [*notes, *_harness_check(arms)])


def _stops(summary: RunSummary) -> Table | None:
    arms = summary.arms
    if not any(arm.mean_steps or arm.usage.total or len(arm.stops) > 1 for arm in arms):
        return None
    rows = [
        [
            arm.arm,
            count(arm.mean_steps, 1),
            f"{arm.compacted_trials} of {arm.trials}",
            count(arm.alerts),
            ", ".join(f"{stop} {times:,}" for stop, times in arm.stops.items()) or "-",
        ]
        for arm in arms
    ]
    notes = ["An alert is one turn that grew the context past its threshold."] * any(a.alerts for a in arms)
    if any(not arm.measures_model and arm.compaction.startswith(_SUMMARISING) for arm in arms):
        notes.append("Arms with a built-in model use extractive summaries, which no model wrote.")
    columns = ["arm", "mean steps", "compacted", "alerts", "stopped by"]
    return Table("Steps and stop reasons", columns, rows, [*notes, *_harness_check(arms)])


def _mark_estimate(arm: ArmSummary, figure: str) -> str:
    return f"~{figure}" if arm.usage_estimated and figure != "0" else figure
