"""The `gate` command: tests a run for a regression against a baseline."""

from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.exit_codes import CHECK_FAILED, INCOMPLETE
from scaffoldbench.cli.options import Json, RunFolder, given
from scaffoldbench.errors import InputError

EXIT_STATUS = {"passed": 0, "regressed": CHECK_FAILED, "incomplete": INCOMPLETE}

Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Where to write the summary. By default, RUN/gate.md.")
]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Where to write JUnit XML. By default, RUN/gate.xml.")
]


def command(
    run: RunFolder,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN|FILE", help="A baseline file, or a run's folder. By default, the nightly's."
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="POINTS", help="The tolerated drop in solve rate or Pass^k.")
    ] = None,
    cost_tolerance: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="The tolerated rise in cost per trial.")
    ] = None,
    max_missing: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="The share of trials or tasks that may have no verdict."),
    ] = None,
    markdown: Markdown = None,
    junit: Junit = None,
    as_json: Json = False,
) -> None:
    """Test a run for a regression against a baseline.

    Exits with 1 if it has regressed, and with 3 if too many results are missing to decide. Options override
    the [gate] table of the run's experiment. It uses the reruns that `nightly` stored, and makes none.
    """
    from scaffoldbench.analysis.baseline import baseline_file, load_baseline
    from scaffoldbench.analysis.gate import gate
    from scaffoldbench.analysis.nightly_history import declines, history_of, night_of
    from scaffoldbench.analysis.settings import GateRules
    from scaffoldbench.analysis.stored_gate import store_gate, stored_gate
    from scaffoldbench.config import validate
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.gate import gate_tables, write_gate_files
    from scaffoldbench.report.table import print_tables

    stored = Run.load(run)
    path = baseline or baseline_file(stored.manifest.name)
    if not (baseline or path.exists()):
        raise InputError(f"There is no baseline at {path}. Make one with `baseline`, or give --baseline.")
    overrides = given(tolerance=tolerance, cost_tolerance=cost_tolerance, max_missing=max_missing)
    rules = validate(GateRules, stored.manifest.experiment.get("gate", {}) | overrides, "options")
    found = declines(history_of(stored), stored.manifest.created_at, rules.tolerance)
    result = gate(stored, load_baseline(path), rules).model_copy(update={"declines": found})
    # A night's own verdict stands, whatever is asked about it later.
    earlier = stored_gate(run) if night_of(stored) else None
    is_other_question = earlier and (earlier.baseline, earlier.rules) != (result.baseline, result.rules)
    if not is_other_question:
        store_gate(run, result)
    write_gate_files(result, run, markdown, junit)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_tables(gate_tables(result))
    raise typer.Exit(EXIT_STATUS[result.status])
