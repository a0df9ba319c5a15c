"""The `tasks export` command: writes tasks as SWE-bench rows."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.options import comma_separated


def command(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A suite, a folder, a file or a data set.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSONL file to write.")] = Path("tasks.jsonl"),
    ids: options.Ids = None,
    repository: Annotated[
        str, typer.Option(metavar="NAME", help="The Docker repository that the images are tagged in.")
    ] = "scaffoldbench-export",
    runner: options.RunnerName = None,
) -> None:
    """Write tasks as SWE-bench rows, and build the images that the official harness grades them in."""
    from scaffoldbench.authoring.export import export_tasks
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.formatting import printable
    from scaffoldbench.task.load import load_tasks
    from scaffoldbench.task.select import Selection

    tasks = load_tasks(spec, Selection(ids=tuple(comma_separated(ids))))
    export_tasks(
        tasks,
        out,
        load_runner(runner).sandbox,
        repository,
        lambda line: print(printable(line), file=sys.stderr),
    )
    print(out)
