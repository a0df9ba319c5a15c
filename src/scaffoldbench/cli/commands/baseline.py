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
    skip_regressed: Annotated[
        bool, typer.Option("--skip-regressed", help="Leave out the runs that failed the gate.")
    ] = False,
) -> None:
    """Save the baseline that `nightly` and `gate` compare with, replacing any earlier one."""
    from scaffoldbench.analysis.baseline import baseline_file, baseline_of, run_name, save_baseline
    from scaffoldbench.errors import InputError
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.baseline import baseline_table, regressed_runs, regressed_table
    from scaffoldbench.report.table import print_tables

    named = [Run.load(path) for path in runs]
    regressed = regressed_runs(named)
    sound = [run for run in named if run.path not in {each.path for each in regressed}]
    if skip_regressed and not sound:
        raise InputError("Every one of these runs regressed. To accept that, leave out --skip-regressed.")
    if sound and not skip_regressed and (cut := [r.path for r in regressed if r.manifest.stopped_early]):
        raise InputError(f"{cut[0]} regressed and stopped early, which biases it. Add --skip-regressed.")
    pooled = sound if skip_regressed else named
    baseline = baseline_of(pooled)
    if sound and not skip_regressed:
        baseline = baseline.model_copy(update={"regressed_runs": tuple(map(run_name, regressed))})
    path = out or baseline_file(pooled[-1].manifest.name)
    save_baseline(baseline, path)
    print_tables([baseline_table(baseline, pooled, path)])
    if regressed:
        print_tables([regressed_table(regressed, named, out, skipped=skip_regressed)])
