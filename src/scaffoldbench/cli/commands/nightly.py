"""The `nightly` command: runs an experiment and gates it against its baseline."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.commands.gate import EXIT_STATUS, Junit, Markdown
from scaffoldbench.cli.confirm import confirm_plan
from scaffoldbench.cli.exit_codes import INCOMPLETE
from scaffoldbench.cli.options import comma_separated, given


def command(
    experiment: Annotated[
        str, typer.Argument(metavar="[EVAL]", help="A name in evals/, or a file.")
    ] = "nightly",
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN|FILE",
            help="A baseline file or a run's folder. By default, results/baselines/EVAL.json if it exists.",
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="SPEC", help="The model, as for `run`.")] = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. One that exists is resumed.")
    ] = None,
    markdown: Markdown = None,
    junit: Junit = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan and the most that it can cost, and run nothing.")
    ] = False,
) -> None:
    """Run an experiment in a new folder, gate it against its baseline, and add it to the history."""
    from scaffoldbench.analysis.stored_gate import store_gate
    from scaffoldbench.experiment.experiment import load_experiment
    from scaffoldbench.report.gate import write_gate_files
    from scaffoldbench.report.table import Table, print_tables
    from scaffoldbench.run.nightly import plan_nightly, run_nightly
    from scaffoldbench.run.preview import print_dry_run

    loaded = load_experiment(experiment, given(models=comma_separated(model), runner=runner))
    planned = plan_nightly(loaded, baseline, out=out, workers=workers)
    if dry_run:
        print_dry_run(planned.plan, out)
        print_tables(Table("", notes=[line]) for line in planned.describe_reruns())
        return
    confirm_plan(planned.plan)
    for line in planned.describe_reruns():
        print(line, file=sys.stderr)
    night = run_nightly(planned, out)
    print_tables(night.tables())
    if not night.outcome.complete:
        print(night.outcome.why, file=sys.stderr)
    if night.gate:
        store_gate(night.outcome.run.path, night.gate)
        write_gate_files(night.gate, night.outcome.run.path, markdown, junit)
        raise typer.Exit(EXIT_STATUS[night.gate.status])
    raise typer.Exit(0 if night.outcome.complete else INCOMPLETE)
