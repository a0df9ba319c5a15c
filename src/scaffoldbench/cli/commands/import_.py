"""The `import` command: makes a run of other tools' results, or merges runs."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.errors import InputError


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, folders, archives or runs.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    tasks: options.Tasks = None,
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put every imported trial in one arm of this name.")
    ] = None,
) -> None:
    """Make one run of other harnesses' results, logs and trajectories, or of other runs."""
    from scaffoldbench.formatting import plural
    from scaffoldbench.interop.imports.arms import lookalikes
    from scaffoldbench.interop.imports.import_run import import_run, is_run
    from scaffoldbench.record.folder import PATCH
    from scaffoldbench.report.run_report import print_report
    from scaffoldbench.run.merge import import_paths
    from scaffoldbench.run.progress import Progress
    from scaffoldbench.task.git_suite import at_commit, commits_of
    from scaffoldbench.task.load import load_tasks

    progress = Progress()
    tasks = tasks and at_commit(tasks, commits_of(tasks, {}))
    if any(map(is_run, paths)):
        if arm is not None:
            raise InputError("Runs keep their own arms. Import the other paths with --arm, and then merge.")
        run = import_paths(paths, tasks, out)
    else:
        run = import_run(paths, load_tasks(tasks) if tasks else [], out, tasks, arm)
        for labels in lookalikes(run.manifest.arms):
            names = " and ".join(f"`{label}`" for label in labels)
            progress.note(f"Note: {names} look like one arm. To join them, import with --arm NAME.")
    if waiting := sum(trial.awaits_grading and bool(trial.file(out, PATCH)) for trial in run.trials):
        progress.note(
            f"Note: the score leaves out {plural(waiting, 'trial')} with a patch and no verdict. "
            f"Run `scaffoldbench grade {out} --tasks SPEC`."
        )
    print_report(run)
