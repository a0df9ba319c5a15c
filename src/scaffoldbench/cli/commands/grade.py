"""The `grade` command: grades a stored run again, or patches that were made elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.options import given
from scaffoldbench.errors import InputError, Interrupted


def command(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run whose stored patches to grade, in place.")
    ] = None,
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="A suite, a folder, a git address, a file of rows or a data set. By default, RUN's.",
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|gold", help="JSONL or JSON, or a folder of JSONL. Repeat it for more attempts."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The folder for --predictions. One that exists is resumed."),
    ] = None,
    ids: options.Ids = None,
    repo: options.Repos = None,
    difficulty: options.Difficulties = None,
    slice_: options.Slice = None,
    sample: options.Sample = None,
    seed: options.Seed = None,
    exclude_from: options.ExcludeFrom = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
) -> None:
    """Grade a run's stored patches again, or --predictions that were made elsewhere. No model is called."""
    from scaffoldbench.config import validate
    from scaffoldbench.experiment.runner import RunnerSettings, load_runner
    from scaffoldbench.report.run_report import print_report
    from scaffoldbench.run.grade_predictions import grade_predictions
    from scaffoldbench.run.grade_run import grade_run, runner_of
    from scaffoldbench.task.select import Selection

    if run and (predictions or out):
        raise InputError(
            "`grade RUN` grades that run's own patches in place. Remove --predictions and --out."
        )
    chosen = options.selection(ids, repo, difficulty, slice_, sample, seed, exclude_from)
    select = validate(Selection, chosen, "options")
    named = load_runner(runner_of(run) if run and not runner else runner)
    settings = validate(RunnerSettings, dict(named) | given(graders=workers), "options")
    if run:
        outcome = grade_run(run, tasks, select, settings)
    elif tasks and predictions and out:
        outcome = grade_predictions(tasks, select, predictions, settings, out)
    else:
        raise InputError("Name a RUN to grade again, or give all of --tasks, --predictions and --out.")
    print_report(outcome.run)
    if not outcome.complete:
        raise Interrupted(outcome.why)
