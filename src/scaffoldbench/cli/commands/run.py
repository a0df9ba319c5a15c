"""The `run` command: runs or resumes an experiment."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.confirm import confirm_plan
from scaffoldbench.cli.options import comma_separated, given
from scaffoldbench.errors import InputError, Interrupted


def command(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[EVAL]", help="A name in evals/, or a file. By default, smoke.")
    ] = None,
    tasks: options.Tasks = None,
    ids: options.Ids = None,
    ids_from: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only the tasks that this file lists, or - for standard input."),
    ] = None,
    failed_in: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Only the tasks with a failed trial in this run.")
    ] = None,
    repo: options.Repos = None,
    difficulty: options.Difficulties = None,
    slice_: options.Slice = None,
    sample: options.Sample = None,
    seed: options.Seed = None,
    exclude_from: options.ExcludeFrom = None,
    scaffold: Annotated[
        str | None, typer.Option(metavar="A,B", help="Names in scaffolds/, or files.")
    ] = None,
    compaction: Annotated[
        str | None, typer.Option(metavar="A,B", help="Compaction strategies, such as mask:keep=5.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="PROVIDER/ID, reference, nothing or replay/PATH."),
    ] = None,
    k: Annotated[
        int | None, typer.Option("-k", metavar="N", help="Attempts of each arm at each task.")
    ] = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    context_window: Annotated[
        int | None, typer.Option(metavar="TOKENS", help="Limit the model's context window to this size.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="The step limit of each trial.")] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="The budget for the whole run.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. One that exists is resumed.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and run nothing.")] = False,
) -> None:
    """Run an experiment and print its results. Options override the experiment's file."""
    from scaffoldbench.config import merge
    from scaffoldbench.experiment.experiment import load_experiment
    from scaffoldbench.experiment.plan import Plan
    from scaffoldbench.run.execute import execute

    if ids is not None and not comma_separated(ids):  # as after a `$(...)` that failed
        print("Warning: --ids lists no task, so all of them are run.", file=sys.stderr)
    select = options.selection(ids, repo, difficulty, slice_, sample, seed, exclude_from)
    defaults = {}
    if failed_in:
        from scaffoldbench.experiment.failed_tasks import failed_tasks

        if ids or ids_from:
            raise InputError(
                "--failed-in lists the tasks, as --ids and --ids-from do. Give only one of them."
            )
        if out and out.resolve() == failed_in.resolve():
            raise InputError(f"{out} has those trials already. Give --out a new folder to try them again.")
        select["ids"], theirs = failed_tasks(failed_in)
        defaults = {} if experiment else theirs
    overrides = given(
        tasks=tasks,
        select=select | given(ids_from=ids_from),
        scaffolds=comma_separated(scaffold),
        compactions=comma_separated(compaction),
        models=comma_separated(model),
        k=k,
        runner=runner,
        context_window=context_window,
        limits=given(max_steps=max_steps),
        max_cost_usd=max_cost,
    )
    plan = Plan.of(load_experiment(experiment, merge(defaults, overrides)), workers=workers, out=out)
    if dry_run:
        from scaffoldbench.run.preview import print_dry_run

        print_dry_run(plan, out)
        return
    confirm_plan(plan)
    outcome = execute(plan, out)

    # Imported late, so that the first trial need not wait for SciPy.
    from scaffoldbench.report.run_report import print_report

    print_report(outcome.run)
    if not outcome.complete:
        raise Interrupted(outcome.why)
