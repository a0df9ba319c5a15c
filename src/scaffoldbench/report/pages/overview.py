"""Builds a run's overview page, for `report --html` and the viewer."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.compare import compare
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.analysis.summary import graded, summarise
from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.record.annotations import annotations_of
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.behaviour import behaviour_tables
from scaffoldbench.report.compare import comparison_tables
from scaffoldbench.report.nightly_history import history_file, load_history
from scaffoldbench.report.pages import charts
from scaffoldbench.report.pages.render import render_template
from scaffoldbench.report.pages.trend import nightly_trend
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.summary import summary_tables
from scaffoldbench.report.table import Table, harness_check_note


@dataclass(frozen=True)
class TaskRow:
    """One row of the grid of tasks and arms."""

    task_id: str
    cells: list[list[Trial]]
    """Each arm's attempts."""
    spread: float
    """The highest solve rate among the arms minus the lowest."""


def write_page(run: Run, path: Path) -> None:
    page = overview(run, linked=False)
    try:
        write_atomically(path, page)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Name another file.") from error


def overview(run: Run, *, linked: bool) -> bytes:
    """Render the page. With `linked`, each trial links to its page in the viewer."""
    run = with_diagnoses(run)
    summary = summarise(run)
    arms = summary.arms
    nights = load_history(history_file(run.manifest.name, run.path.parent))
    plots = (charts.rates_by_k(arms), charts.rate_by_cost(run, arms), nightly_trend(nights, arms))
    context_plots, segments = charts.context_by_step(run)
    return render_template(
        "overview.html",
        run=run,
        summary=summary,
        linked=linked,
        caveats=[
            *harness_check_note([arm.model or arm.arm for arm in arms if not arm.measures_model]),
            *guessed_rate_note([arm.arm for arm in arms if arm.cache_rate_guessed]),
        ],
        plots=[plot for plot in plots if plot],
        context_plots=context_plots,
        segments=segments,
        traces_per_arm=charts.TRACES_PER_ARM,
        comparisons=_comparisons(run),
        tables=[*summary_tables(summary), *behaviour_tables(run)],
        rows=_rows(run),
        annotations=annotations_of(run),
    )


def _comparisons(run: Run) -> list[Table]:
    with suppress(InputError):  # one arm, or no task in common
        return comparison_tables(compare(Results.of(run)))
    return []


def _rows(run: Run) -> list[TaskRow]:
    """One row for each task, starting with the tasks on which the arms differ most."""
    by_cell: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in sorted(run.trials, key=lambda trial: trial.attempt):
        by_cell[trial.task_id, trial.arm_id].append(trial)
    rows = []
    for task in run.manifest.tasks:
        cells = [by_cell[task.id, arm.id] for arm in run.manifest.arms]
        rates = [fmean(bool(trial.resolved) for trial in cell) for cell in map(graded, cells) if cell]
        rows.append(TaskRow(task.id, cells, max(rates, default=0) - min(rates, default=0)))
    return sorted(rows, key=lambda row: -row.spread)
