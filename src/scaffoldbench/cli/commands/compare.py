"""The `compare` command: paired comparison of arms."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.options import BaselineArm, Json, Margin, RunFolder, check_margin


def command(
    run: RunFolder,
    other: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A later run, to compare with the first.")
    ] = None,
    baseline_arm: BaselineArm = None,
    margin: Margin = None,
    as_json: Json = False,
) -> None:
    """Compare arms task by task, in one run or across two, with confidence intervals and p-values."""
    from scaffoldbench.analysis.baseline import Results
    from scaffoldbench.analysis.compare import compare
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.compare import comparison_tables
    from scaffoldbench.report.table import print_tables

    check_margin(margin)
    runs = [Results.of(Run.load(path)) for path in (run, other) if path]
    result = compare(*runs, baseline_arm=baseline_arm, margin=margin)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_tables(comparison_tables(result))
