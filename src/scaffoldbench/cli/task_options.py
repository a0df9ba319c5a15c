"""Options for a task's environment, which `tasks mine` and `tasks carve` share."""

from pathlib import Path
from typing import Annotated

import typer

Image = Annotated[str | None, typer.Option(metavar="NAME", help="The base Docker image.")]
Dockerfile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", exists=True, dir_okay=False, help="Build the base image from this file instead."
    ),
]
Apt = Annotated[list[str] | None, typer.Option(metavar="PACKAGE", help="An extra apt package. Repeatable.")]
Pip = Annotated[
    list[str] | None, typer.Option(metavar="REQUIREMENT", help="An extra pip requirement. Repeatable.")
]
Setup = Annotated[
    list[str] | None,
    typer.Option(metavar="COMMAND", help="A setup command, run in the repository with no network."),
]
