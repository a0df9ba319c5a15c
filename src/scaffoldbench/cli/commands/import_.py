from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, folders or archives.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    tasks: options.Tasks = None,
) -> None:
    """Make a run of outcome tables, the official harness's log folders, or trajectories."""
    from scaffoldbench.interop.imports import import_run
    from scaffoldbench.report.terminal import print_report
    from scaffoldbench.task.load import load_tasks

    print_report(import_run(paths, load_tasks(tasks) if tasks else [], out))
