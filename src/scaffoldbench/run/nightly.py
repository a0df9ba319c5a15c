"""`nightly`: runs an experiment, gates it against its baseline, and adds it to the history."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from scaffoldbench.analysis.baseline import (
    ArmResults,
    Results,
    TaskResult,
    baseline_file,
    load_baseline,
    run_name,
)
from scaffoldbench.analysis.gate import gate, require_comparable_models
from scaffoldbench.analysis.gate_result import GateResult
from scaffoldbench.analysis.nightly_history import Night, add_to_history, declines, history_file, load_history
from scaffoldbench.analysis.settings import EarlyStop
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import dollars, plural
from scaffoldbench.record.folder import Run
from scaffoldbench.record.model_names import REFERENCE
from scaffoldbench.report.gate_text import decline_warning
from scaffoldbench.report.run_report import RunReport
from scaffoldbench.report.table import Command, Table
from scaffoldbench.run.confirmation import confirm_night
from scaffoldbench.run.execute import RunOutcome, execute


@dataclass(frozen=True)
class NightlyPlan:
    """A night's plan, with the baseline and the earlier nights that it will be judged by."""

    plan: Plan
    baseline_path: Path
    baseline: Results | None
    history: list[Night]

    @property
    def may_rerun(self) -> bool:
        return bool(self.baseline and self.plan.experiment.gate.confirm_cost_usd and self.plan.real_models)

    def describe_reruns(self) -> list[str]:
        """The line that says the most that the night can cost, if it may have reruns."""
        experiment, rules = self.plan.experiment, self.plan.experiment.gate
        times = plural(rules.rerun_attempts(experiment.k), "more time")
        line = (
            f"Reruns:   a suspect arm runs its tasks {times}, as may the baseline's arm, for at most "
            f"{dollars(rules.confirm_cost_usd)}. The night's limit is "
            f"{dollars(experiment.max_cost_usd + rules.confirm_cost_usd)} in all."
        )
        return [line] * self.may_rerun


@dataclass(frozen=True)
class NightlyResult:
    """One night's run, and what the gate made of it."""

    outcome: RunOutcome
    gate: GateResult | None
    """`None` for a real model with no baseline yet."""
    advice: list[Table]

    def tables(self) -> list[Table]:
        return [*replace(RunReport.of(self.outcome.run), gate=self.gate).closing(), *self.advice]


def plan_nightly(
    experiment: Experiment, baseline: Path | None, *, out: Path | None, workers: int | None
) -> NightlyPlan:
    """Load and check everything that the night needs, before anything is spent."""
    if experiment.early_stop and experiment.gate.confirm_cost_usd:
        raise InputError(
            f"`{experiment.name}` has both [early_stop], which fails a night before it ends, and "
            "`confirm_cost_usd` in [gate], which runs more of it first. Remove one of them."
        )
    path = baseline or baseline_file(experiment.name)
    stored = load_baseline(path) if baseline or path.exists() else None
    # Here a run may stop only for what the gate would fail it for.
    early_stop = EarlyStop(baseline=path, margin=experiment.gate.tolerance) if stored else None
    planned = experiment.model_copy(update={"early_stop": experiment.early_stop and early_stop})
    plan = Plan.of(planned, workers=workers, out=out)
    if stored:
        require_comparable_models([arm.info for arm in plan.arms], stored)
    return NightlyPlan(plan, path, stored, load_history(history_file(experiment.name)))


def run_nightly(night: NightlyPlan, out: Path | None) -> NightlyResult:
    plan, stored, rules = night.plan, night.baseline, night.plan.experiment.gate
    outcome = execute(plan, out)
    run = outcome.run
    if stored and night.may_rerun:
        confirm_night(plan, run, stored, night.history)
    compared_with = stored or _reference_baseline(run)
    result = gate(run, compared_with, rules) if compared_with else None
    history = history_file(plan.experiment.name)
    # A night that is itself in the baseline is no control for it.
    against = stored.runs if stored and run_name(run) not in stored.runs else ()
    add_to_history(history, run, result.status if result else "no_baseline", against)
    found = declines(load_history(history), run.manifest.created_at, rules.tolerance)
    advice = [] if stored else [_no_baseline(outcome, result, night.baseline_path)]
    if result:
        return NightlyResult(outcome, result.model_copy(update={"declines": found}), advice)
    return NightlyResult(outcome, None, [*advice, *(Table(decline_warning(each)) for each in found)])


def _reference_baseline(run: Run) -> Results | None:
    """`reference` makes each task's gold fix, so it needs no earlier run to say what it should solve."""
    manifest = run.manifest
    if any(arm.model != REFERENCE for arm in manifest.arms):
        return None
    tasks = {
        task.id: TaskResult(hash=task.hash, attempts=manifest.k, solved=manifest.k) for task in manifest.tasks
    }
    arms = tuple(ArmResults(info=arm, tasks=tasks) for arm in manifest.arms)
    return Results.of(run).model_copy(
        update={"runs": ("every task solved, as its gold fix does",), "arms": arms}
    )


def _no_baseline(outcome: RunOutcome, result: GateResult | None, path: Path) -> Table:
    notes = ["Meanwhile `reference` must solve every task." if result else "So nothing was gated."]
    if outcome.complete and (result is None or result.status == "passed"):
        notes += [
            "To make this run the baseline:",
            Command(f"scaffoldbench baseline {shlex.quote(str(outcome.run.path))}"),
        ]
    return Table(f"There is no baseline at {path} yet", notes=notes)
