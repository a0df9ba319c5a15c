"""Builds a run's overview page, for `report --html` and the viewer."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean, pstdev

from scaffoldbench.analysis.decision import Decision
from scaffoldbench.analysis.summary import graded
from scaffoldbench.record.annotations import annotations_of
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.answer import points
from scaffoldbench.report.audit import best_advice
from scaffoldbench.report.caveats import caveats_of
from scaffoldbench.report.failures import has_causes
from scaffoldbench.report.figures import cost_per_solved
from scaffoldbench.report.pages import causes, charts
from scaffoldbench.report.pages.render import render_template
from scaffoldbench.report.pages.trend import nights_of
from scaffoldbench.report.run_report import VERDICTS, RunReport
from scaffoldbench.report.summary import has_costs
from scaffoldbench.report.table import Table

_CULPRITS_LINKED = 20


@dataclass(frozen=True)
class TaskRow:
    """One row of the grid of tasks and arms."""

    task_id: str
    cells: list[list[Trial]]
    """Each arm's attempts."""
    spread: float
    """The standard deviation of the arms' solve rates."""


def overview(report: RunReport, *, linked: bool, reruns: Mapping[str, str] | None = None) -> bytes:
    """Render the page. With `linked`, trials and causes link to their pages in the viewer.

    `reruns` has, by arm, the viewer's name for a night's reruns.
    """
    run, summary, decision = report.run, report.summary, report.decision
    arms = summary.arms
    plots = (charts.rate_by_cost(run, arms), charts.rates_by_k(arms))
    context_plots, segments = charts.context_by_step(run)
    groups = [causes.cause_groups(run, arm) for arm in run.manifest.arms] if has_causes(summary) else []
    return render_template(
        "overview.html",
        run=run,
        summary=summary,
        linked=linked,
        extent=report.extent,
        answer=report.answer,
        caveats=report.caveats,
        checks=report.checks,
        culprits=_culprits(report) if linked else [],
        reruns=reruns,
        standings=_standings(decision) if decision else {},
        costs=[cost_per_solved(summary, arm) for arm in arms] if has_costs(summary) else [],
        groups=groups,
        legend=list(dict.fromkeys(group.cause for of_arm in groups for group in of_arm)),
        causes=causes,
        advice=_advice(report),
        plots=[plot for plot in plots if plot],
        nights=nights_of(run),
        context_plots=context_plots,
        segments=segments,
        traces_per_arm=charts.TRACES_PER_ARM,
        tables=report.details(),
        rows=_rows(run),
        annotations=annotations_of(run),
    )


def _advice(report: RunReport) -> Table | None:
    """Without the caveats that the page has given already."""
    table, said = best_advice(report.run), caveats_of(report.summary)
    return table and replace(table, notes=[note for note in table.notes if note not in said])


def _culprits(report: RunReport) -> list[Trial]:
    """A failed trial of each task that a failed gate blames."""
    arms = [arm for arm in (report.gate.arms if report.gate else ()) if arm.status == "regressed"]
    failed = {(trial.arm, trial.task_id): trial for trial in report.run.trials if trial.has_failed}
    blamed = (failed.get((arm.arm, flip.task_id)) for arm in arms for flip in arm.fell)
    return list(islice(filter(None, blamed), _CULPRITS_LINKED))


def _standings(decision: Decision) -> dict[str, tuple[str, str]]:
    """By arm, its verdict against the baseline arm as a CSS class and in words."""
    compared = {
        each.candidate: (each.verdict, f"{points(each.delta)}, {VERDICTS[each.verdict]}")
        for each in decision.comparisons
    }
    return {decision.baseline: ("baseline", "baseline"), **compared}


def _rows(run: Run) -> list[TaskRow]:
    """One row for each task, starting with the tasks on which the arms differ most."""
    by_cell: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in sorted(run.trials, key=lambda trial: trial.attempt):
        by_cell[trial.task_id, trial.arm_id].append(trial)
    rows = []
    for task in run.manifest.tasks:
        cells = [by_cell[task.id, arm.id] for arm in run.manifest.arms]
        rates = [fmean(bool(trial.resolved) for trial in cell) for cell in map(graded, cells) if cell]
        rows.append(TaskRow(task.id, cells, pstdev(rates) if rates else 0))
    return sorted(rows, key=lambda row: -row.spread)
