"""The `baseline` command: saves one or more runs as the baseline for the regression gate."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="One run's folder, or several to pool.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to save it. By default, results/baselines/EXPERIMENT.json."),
    ] = None,
) -> None:
    """Save the baseline that `nightly` and `gate` compare with, replacing any earlier one."""
    from scaffoldbench.analysis.baseline import baseline_file, baseline_of, save_baseline
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.gate import baseline_table
    from scaffoldbench.report.table import print_tables

    stored = [Run.load(path) for path in runs]
    baseline = baseline_of(stored)
    path = out or baseline_file(stored[-1].manifest.name)
    save_baseline(baseline, path)
    print_tables([baseline_table(baseline, stored, path)])
