"""The answer that every report opens with: what to ship, by how much, at what cost and how sure."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.compare import Comparison
from scaffoldbench.analysis.decision import (
    Decision,
    FollowUp,
    is_cheaper,
    spend_change,
    spend_share,
    unfinished_arms,
)
from scaffoldbench.analysis.summary import ArmSummary, RunSummary
from scaffoldbench.formatting import count, dollars, percent, plural, some
from scaffoldbench.record.folder import Run
from scaffoldbench.report.compare import interval_note, p_text
from scaffoldbench.report.figures import cost_per_solved, cost_per_trial
from scaffoldbench.report.table import Command, Table

Tone = Literal["good", "bad", "open", "neutral"]

_USUAL_MARGIN = 5
_BUDGET_HEADROOM = 1.25


class Fact(NamedTuple):
    """A figure, and the words that go after it."""

    label: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Answer:
    """A headline, the figures behind it, and what to do next."""

    tone: Tone
    headline: str
    facts: list[Fact] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_table(self) -> Table:
        facts = [f"{fact.label}: {fact.figure} {fact.detail}." for fact in self.facts]
        return Table(self.headline, notes=[*facts, *self.notes])


def answer_of(run: Run, summary: RunSummary, decision: Decision | None) -> Answer:
    scored = [arm for arm in summary.arms if arm.trials]
    real = [arm for arm in scored if arm.measures_model]
    if not scored:
        return Answer("neutral", "No trial has a verdict yet")
    if not real:
        return _harness_check(scored)
    if decision:
        answer = _decided(run, decision)
    elif len(real) == 1:
        answer = _one_arm(summary, real[0])
    else:
        answer = Answer("open", "No other arm has a verdict on the baseline arm's tasks")
    if not (unfinished := decision.unfinished if decision else unfinished_arms(Results.of(run))):
        return answer
    note = f"Next: finish the run. Over a tenth of the trials of {some(unfinished, 3)} have no verdict."
    so_far = _standing(decision) if decision else answer.headline
    return replace(answer, tone="open", headline=f"Unfinished: so far, {so_far}", notes=[note])


def points(fraction: float) -> str:
    return f"{fraction * 100:+.1f}" if round(fraction, 4) else "0.0"


def relative_spend(comparison: Comparison) -> str:
    """The change in cost per trial, or else in tokens per solved task, as a signed percentage."""
    share = spend_share(comparison)
    return f"{share:+.0%}" if round(share, 2) else "0%"


def _harness_check(arms: list[ArmSummary]) -> Answer:
    solved, trials = sum(arm.resolved for arm in arms), sum(arm.trials for arm in arms)
    return Answer("neutral", f"Harness check: {solved:,} of {plural(trials, 'trial')} solved")


def _one_arm(summary: RunSummary, arm: ArmSummary) -> Answer:
    rate = arm.rates[0].pass_at_k
    assert rate, "the arm has a graded trial"
    facts = []
    if rate.ci:
        interval = f"{percent(rate.ci[0], 0)} to {percent(rate.ci[1], 0)}"
        facts.append(Fact("How sure", interval, "is the 95% confidence interval"))
    if summary.k > 1 and (always := arm.pass_hat_k.get(str(summary.k))) is not None:
        facts.append(Fact("Reliability", percent(always), f"of tasks pass all {summary.k} attempts"))
    if arm.cost_per_solved_usd:
        each = f"per solved task, and {cost_per_trial(summary, arm)} per trial"
        facts.append(Fact("Cost", cost_per_solved(summary, arm), each))
    return Answer("neutral", f"{arm.arm} solves {percent(rate.value)} of {plural(arm.tasks, 'task')}", facts)


def _decided(run: Run, decision: Decision) -> Answer:
    facts = list(_facts(decision))
    if decision.by_flags:
        lenient, strict = decision.by_flags
        notes = [
            f"With them: {_headline(lenient)}.",
            f"With them counted as failures: {_headline(strict)}.",
            "Next: see whether they game the tests.",
            Command(shlex.join(["scaffoldbench", "report", str(run.path), "--failures"])),
        ]
        return Answer("open", "Read the flagged passes first: the answer depends on them", facts, notes)
    notes = [*interval_note([decision.deciding]), *_rivals(decision), *_next_steps(run, decision)]
    return Answer("open" if decision.outcome == "undecided" else "good", _headline(decision), facts, notes)


def _headline(decision: Decision) -> str:
    deciding, baseline = decision.deciding, decision.baseline
    other, gap = deciding.candidate, f"{abs(deciding.delta) * 100:.1f} points"
    if decision.outcome == "undecided":
        return f"Cannot tell yet: {_standing(decision)}{', which may be chance' * bool(deciding.delta)}"
    if deciding.verdict == "better":
        return f"Ship {other}: it beats {baseline} by {gap}"
    if deciding.verdict == "no_worse":
        within = f"no worse, within {decision.margin:g} points"
        if decision.outcome == "switch":
            return f"Ship {other}: it {_saves(deciding)} than {baseline} and is {within}"
        return f"Keep {baseline}: {other} is {within}, but is not shown to be cheaper"
    rest = ", and every other arm too" * (len(decision.comparisons) > 1)
    return f"Keep {baseline}: it beats {other} by {gap}{rest}"


def _saves(comparison: Comparison) -> str:
    return "costs less" if comparison.cost_per_trial_usd else "uses fewer tokens"


def _standing(decision: Decision) -> str:
    deciding = decision.deciding
    pair = deciding.candidate, deciding.baseline
    if not deciding.delta:
        return "{} and {} are level".format(*pair)
    leading, trailing = pair if deciding.delta > 0 else pair[::-1]
    return f"{leading} leads {trailing} by {abs(deciding.delta) * 100:.1f} points"


def _facts(decision: Decision) -> Iterator[Fact]:
    deciding = decision.deciding
    rate = deciding.pass_at_1
    yield Fact(
        "Solve rate",
        f"{points(rate.delta)} points",
        f"for {deciding.candidate}: {percent(rate.candidate)} against {percent(rate.baseline)}",
    )
    if change := spend_change(deciding):
        is_cost = deciding.cost_per_trial_usd is not None
        unit, show = ("per trial", dollars) if is_cost else ("in tokens per solved task", count)
        doubt = ", which may be chance" * bool(change.ci and change.delta and change.ci[0] < 0 < change.ci[1])
        detail = f"{unit}: {show(change.candidate)} against {show(change.baseline)}{doubt}"
        yield Fact("Cost", relative_spend(deciding), detail)
    else:
        yield Fact("Cost", "not compared", "(it is unknown or zero)")
    detail = f"points, at 95% confidence, on {plural(deciding.tasks, 'task')}"
    if deciding.verdict != "no_worse":  # the p-value is that of a difference
        detail += f" (p {'= ' * (deciding.p_adjusted >= 0.0001)}{p_text(deciding.p_adjusted)})"
    yield Fact("How sure", " to ".join(map(points, deciding.ci)), detail)


def _rivals(decision: Decision) -> Iterator[str]:
    if decision.rivals:
        names = [
            f"{rival.candidate} ({points(rival.delta)} points"
            + (f", and {_saves(rival)}: {relative_spend(rival)})" if is_cheaper(rival) else ")")
            for rival in decision.rivals
        ]
        yield f"Within noise of its solve rate: {some(names, 3)}."


def _next_steps(run: Run, decision: Decision) -> Iterator[str]:
    if decision.follow_up:
        yield from _more_tasks(run, decision, decision.follow_up)
    if decision.margin is not None or decision.outcome == "switch":
        return
    affordable = [c for c in decision.comparisons if is_cheaper(c) and c.ci[1] > -_USUAL_MARGIN / 100]
    if affordable:
        cheap = max(affordable, key=lambda c: (c.ci[0] > -_USUAL_MARGIN / 100, -spend_share(c)))
        yield (
            f"{cheap.candidate} {_saves(cheap)} ({relative_spend(cheap)}). To ask whether it is no worse, "
            "name the loss in points that you would accept:"
        )
        baseline = ["--baseline-arm", decision.baseline] * (decision.baseline != run.manifest.arms[0].label)
        options = [*baseline, "--margin", str(_USUAL_MARGIN)]
        yield Command(shlex.join(["scaffoldbench", "report", str(run.path), *options]))


def _more_tasks(run: Run, decision: Decision, more: FollowUp) -> Iterator[str]:
    price = f"about {_rough(more.cost_usd)} for the two arms" if more.cost_usd else "at an unknown price"
    yield f"Next: about {plural(more.tasks, 'more task')} should settle it, {price}."
    if run.manifest.is_imported:
        return
    sample = run.manifest.experiment.get("select", {}).get("sample") or 0
    if not sample or len(run.manifest.tasks) < sample:
        yield "This run has every task that was selected. Use a larger `--tasks`; `tasks mine` makes more."
        return
    options = ["--sample", str(len(run.manifest.tasks) + more.tasks), "--out", str(run.path)]
    if more.all_arms_usd:
        budget = math.ceil(run.known_spend_usd + more.all_arms_usd * _BUDGET_HEADROOM)
        options += ["--max-cost", str(budget)]
    whole = more.all_arms_usd and len(decision.comparisons) > 1
    cost = f" ({_rough(more.all_arms_usd or 0)} for all arms)" if whole else ""
    yield f"If the suite has that many, add this to the run's command{cost}. Stored trials are kept:"
    yield Command(shlex.join(options))


def _rough(amount: float) -> str:
    """Two significant digits, since the number of tasks has no more."""
    rounded = float(f"{amount:.2g}")
    return f"${rounded:,.0f}" if rounded >= 10 else dollars(rounded)
