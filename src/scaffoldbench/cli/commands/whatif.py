"""The `whatif` command: predicts a run's cost under other compaction strategies."""

from typing import Annotated

import typer

from scaffoldbench.cli.options import Json, RunFolder, comma_separated
from scaffoldbench.errors import InputError


def command(
    run: RunFolder,
    compaction: Annotated[str, typer.Option(metavar="A,B", help="The strategies to try.")] = "none,fifo,mask",
    context_window: Annotated[
        int | None,
        typer.Option(metavar="TOKENS", min=1, help="The context window to simulate. By default, the run's."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict a run's tokens and cost under other compaction strategies, without calling a model."""
    from scaffoldbench.analysis.whatif import whatif
    from scaffoldbench.context.load import load_compactor
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.progress_bar import all_cores
    from scaffoldbench.report.table import print_tables
    from scaffoldbench.report.whatif import whatif_tables

    if not (strategies := [load_compactor(spec) for spec in dict.fromkeys(comma_separated(compaction))]):
        raise InputError("--compaction is empty. Name a strategy, such as `mask`.")
    with all_cores("Replaying") as workers:
        result = whatif(Run.load(run), strategies, context_window, workers)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_tables(whatif_tables(result))
