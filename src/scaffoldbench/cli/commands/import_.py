"""The `import` command: makes a run of other tools' results, or merges runs."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, folders, archives or runs.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    tasks: options.Tasks = None,
) -> None:
    """Make one run of outcome tables, the official harness's log folders, trajectories or other runs."""
    from scaffoldbench.report.summary import print_report
    from scaffoldbench.run.merge import import_paths

    print_report(import_paths(paths, tasks, out))
