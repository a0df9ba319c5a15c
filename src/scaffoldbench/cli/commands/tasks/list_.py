"""The `tasks list` command: lists suites, or the tasks in one."""

import json
from typing import Annotated

import typer

from scaffoldbench.cli.options import Json


def command(
    spec: Annotated[
        str | None, typer.Argument(metavar="[SPEC]", help="A suite, a folder, a file of rows or a data set.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List tasks. With no SPEC, list the suites."""
    from scaffoldbench.authoring import list_tasks
    from scaffoldbench.report.table import print_tables
    from scaffoldbench.task.load import find_tasks

    if spec is None:
        key, found = "suites", list_tasks.describe_suites()
    else:
        key, found = "tasks", list_tasks.describe_tasks(find_tasks(spec, drafts=True))
    if as_json:
        print(json.dumps({key: found}, indent=2))
    else:
        print_tables([list_tasks.suite_table(found) if spec is None else list_tasks.task_table(spec, found)])
