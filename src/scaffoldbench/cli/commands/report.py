"""The `report` command: prints a stored run's results."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.options import Json, RunFolder


def command(
    run: RunFolder,
    as_json: Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained HTML page, with charts.")
    ] = None,
    failures: Annotated[
        bool, typer.Option("--failures", help="List the failed and flagged trials, with their evidence.")
    ] = False,
) -> None:
    """Print a stored run's results: pass rates, tokens, costs and why trials failed."""
    from scaffoldbench.analysis.summary import summarise
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.summary import print_report

    stored = Run.load(run)
    if html:
        from scaffoldbench.report.pages.overview import write_page

        write_page(stored, html)
    if failures:
        from scaffoldbench.report.failures import print_failures

        print_failures(stored, as_json=as_json)
    elif as_json:
        print(summarise(stored).model_dump_json(indent=2))
    else:
        print_report(stored)
