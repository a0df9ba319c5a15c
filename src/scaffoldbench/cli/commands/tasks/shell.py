"""The `tasks shell` command: opens a shell in a task's sandbox."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.options import RunnerName
from scaffoldbench.cli.progress import progress
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import some


def command(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC", help="A suite, a folder, a file of rows or a data set.")
    ],
    task_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The task, if SPEC has several.")
    ] = None,
    run: Annotated[
        Path | None,
        typer.Option(
            "--run", metavar="RUN", help="Apply a trial's patch: the first that failed in this run."
        ),
    ] = None,
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="That trial's arm.")] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="That trial's attempt, from 0.")] = None,
    patch: Annotated[
        str | None, typer.Option(metavar="FILE|gold", help="Apply this patch, or the known fix.")
    ] = None,
    tests: Annotated[bool, typer.Option("--tests", help="Add the hidden tests.")] = False,
    runner: RunnerName = None,
) -> None:
    """Open a shell in a task's sandbox, as the agent gets it. Commands can also be piped in."""
    from scaffoldbench.authoring.task_shell import chosen_trial, open_shell
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.files import read_bytes
    from scaffoldbench.record.folder import Run
    from scaffoldbench.task.environment import Environments
    from scaffoldbench.task.folder import read_patch
    from scaffoldbench.task.load import load_tasks
    from scaffoldbench.task.select import Selection

    if run and patch:
        raise InputError("--run and --patch each name a patch. Give one of them.")
    if not run and (arm, attempt) != (None, None):
        raise InputError("--arm and --attempt choose a trial. Name its run with --run.")
    task, *others = load_tasks(spec, Selection(ids=(task_id,) if task_id else ()))
    if others:
        raise InputError(f"{spec} has several tasks. Add one's id: {some([t.id for t in (task, *others)])}.")
    content = b""
    if run:
        trial, file = chosen_trial(Run.load(run), task, arm, attempt)
        progress(f"With the patch of {trial.arm} #{trial.attempt} ({trial.cause or trial.stop}).")
        if trial.task_hash not in ("", task.hash):
            progress("Warning: the task has changed since that trial.")
        content = read_bytes(file)
    elif patch == "gold":
        if not (content := task.gold_patch):
            raise InputError(f"{task.id} has no gold patch. Name a file with --patch.")
    elif patch:
        if not (patch_file := Path(patch)).is_file():
            raise InputError(f"There is no file {patch}. Name a patch, or `gold`.")
        content = read_patch(patch_file)
    sandbox = load_runner(runner).sandbox
    with Environments.open(sandbox, progress=progress, recipes=[task.recipe]) as environments:
        raise typer.Exit(open_shell(task, environments, content, hidden_tests=tests, say=progress))
