"""The `view` command: serves runs to a local web browser."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.options import RunOrRuns


def command(
    run: RunOrRuns = Path("results"),
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port. 0 picks a free one.")
    ] = 8321,
) -> None:
    """Browse, compare, search and watch runs in a web browser. Serves on 127.0.0.1 only."""
    from scaffoldbench.report.pages.routes import Site
    from scaffoldbench.report.pages.server import Viewer

    with Viewer(Site(run), port) as viewer, suppress(KeyboardInterrupt):
        print(viewer.url, flush=True)
        viewer.serve_forever()
