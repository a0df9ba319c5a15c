"""The `init` command: creates a project folder."""

from pathlib import Path
from typing import Annotated

import typer

_NEXT = """
Next, in {folder}:
  scaffoldbench tasks mine YOUR_REPOSITORY --out tasks/nightly --limit 20    # optional
  scaffoldbench run nightly --out results/night1
  scaffoldbench baseline results/night1
  scaffoldbench nightly"""


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="By default, the current folder.")] = Path(),
) -> None:
    """Create a project folder: evals, scaffolds, tasks, runners and results, with a nightly experiment."""
    from scaffoldbench.authoring.init_project import create_project
    from scaffoldbench.formatting import printable

    advice = _NEXT.format(folder="this folder" if folder == Path() else folder)
    print(printable("\n".join([*create_project(folder), advice])))
