"""The tables of a run's results: pass rates, verdicts, tokens, costs and stop reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scaffoldbench.analysis.summary import ArmSummary, PassRates, RunSummary, useful_usage
from scaffoldbench.formatting import UNDEFINED, count, percent, plural
from scaffoldbench.report.figures import cost_per_solved, cost_per_trial, money, rate_with_interval, tokens
from scaffoldbench.report.table import Table, by_arm

_EVERY_K_UP_TO = 10
_ROUND_KS = (1, 2, 3, 4, 5, 10, 20, 50, 100)
_REWARDS_SHOWN = 12
_ERRORS_SHOWN = 3


def rates_by_k(summary: RunSummary) -> Table | None:
    """With one attempt, it would only repeat pass@1."""
    rows = [
        [
            arm.arm if rates.k == 1 else "",
            str(rates.k),
            *(
                rate_with_interval(estimate if rates.tasks == arm.tasks else None)
                for estimate in (rates.pass_at_k, rates.pass_hat_k)
            ),
        ]
        for arm in summary.arms
        for rates in _shown(arm.rates)
    ]
    notes = [
        "pass@k: at least one of k attempts passes. Pass^k: all k pass.",
        *by_arm((arm.arm, _missing_attempt_notes(arm)) for arm in summary.arms),
    ]
    table = Table("By number of attempts", ["arm", "k", "pass@k", "Pass^k"], rows, notes)
    return table if len(rows) > len(summary.arms) else None


def _shown(rates: Sequence[PassRates]) -> list[PassRates]:
    return [row for row in rates if len(rates) <= _EVERY_K_UP_TO or row.k in (*_ROUND_KS, len(rates))]


def _missing_attempt_notes(arm: ArmSummary) -> Iterator[str]:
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


def reward_table(summary: RunSummary) -> Table | None:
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
    return Table("Mean rewards", ["reward", *(arm.arm for arm in summary.arms)], rows)


def not_counted_table(summary: RunSummary) -> Table | None:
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


def verdict_table(summary: RunSummary) -> Table | None:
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
        ["All other figures use the strict verdict."],
    )


def disagreement_list(summary: RunSummary) -> Table | None:
    words = {True: "resolved", False: "not resolved"}
    notes = [
        f"{item.task_id} ({item.arm}, attempt {item.attempt}): official {words[item.resolved_official]}, "
        f"strict {words[item.resolved]}: {item.reason or 'no reason was recorded'}"
        for item in summary.disagreements
    ]
    return Table("Where the verdicts disagree", notes=notes) if notes else None


def has_usage(summary: RunSummary) -> bool:
    return any(arm.usage.total or arm.mean_steps for arm in summary.arms)


def has_costs(summary: RunSummary) -> bool:
    """Not where every arm is free, or an import holds only verdicts."""
    return any(arm.cost_usd or (arm.cost_usd is None and has_usage(summary)) for arm in summary.arms)


def token_table(summary: RunSummary) -> Table | None:
    rows = [[arm.arm, *(tokens(arm, number) for _, number in useful_usage(arm))] for arm in summary.arms]
    columns = ["arm", "input (uncached)", "cache read", "cache write", "output"]
    return Table("Tokens", columns, rows) if has_usage(summary) else None


def cost_table(summary: RunSummary) -> Table | None:
    arms = summary.arms
    columns = {
        "arm": [arm.arm for arm in arms],
        "as billed": [money(arm, arm.cost_usd) for arm in arms],
        "with a private cache": [money(arm, arm.private_cost_usd) for arm in arms],
        "per trial": [cost_per_trial(summary, arm) for arm in arms],
        "per solved task": [cost_per_solved(summary, arm) for arm in arms],
    }
    if not any(arm.private_cost_usd for arm in arms):
        del columns["with a private cache"]
    return Table.of_columns("Cost", columns) if has_costs(summary) else None


def stop_table(summary: RunSummary) -> Table | None:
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
    columns = ["arm", "mean steps", "compacted", "alerts", "stopped by"]
    return Table("Steps and stop reasons", columns, rows, notes)
