from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.options import given
from scaffoldbench.errors import Interrupted


def command(
    tasks: Annotated[
        str, typer.Option(metavar="SPEC", help="A suite, a folder, a file of rows or a data set.")
    ],
    predictions: Annotated[
        list[str],
        typer.Option(
            metavar="FILE|gold", help="JSONL or JSON, or a folder of JSONL. Repeat it for more attempts."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. One that exists is resumed.")],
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
    """Give the strict and the official verdict on patches that were made elsewhere."""
    from scaffoldbench.config import validate
    from scaffoldbench.experiment.runner import RunnerSettings, load_runner
    from scaffoldbench.report.terminal import print_report
    from scaffoldbench.run.grade_predictions import grade_predictions
    from scaffoldbench.task.select import Selection

    select = options.selection(ids, repo, difficulty, slice_, sample, seed, exclude_from)
    where = validate(RunnerSettings, dict(load_runner(runner)) | given(graders=workers), "options")
    outcome = grade_predictions(tasks, validate(Selection, select, "options"), predictions, where, out)
    print_report(outcome.run)
    if not outcome.complete:
        raise Interrupted(outcome.why)
