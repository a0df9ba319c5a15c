"""The `view` command: serves runs to a local web browser."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def command(
    run: Annotated[Path, typer.Argument(metavar="[RUN]", help="A run's folder, or a folder of runs.")] = Path(
        "results"
    ),
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port. 0 picks a free one.")
    ] = 8321,
) -> None:
    """Browse runs, trials and each step's model request in a web browser. Serves on 127.0.0.1 only."""
    from scaffoldbench.report.pages.routes import Site
    from scaffoldbench.report.pages.server import Viewer

    with Viewer(Site(run), port) as viewer, suppress(KeyboardInterrupt):
        print(viewer.url, flush=True)
        viewer.serve_forever()
