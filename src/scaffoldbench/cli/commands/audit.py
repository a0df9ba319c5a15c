"""The `audit` command: shows where a run's input tokens went."""

from scaffoldbench.cli.options import Json, RunFolder


def command(run: RunFolder, as_json: Json = False) -> None:
    """Show where each arm's input tokens went, and which changes would save the most."""
    from scaffoldbench.analysis.audit.arms import cached_audit
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.advice_commands import with_commands
    from scaffoldbench.report.audit import audit_tables
    from scaffoldbench.report.progress_bar import all_cores
    from scaffoldbench.report.table import print_tables

    stored = Run.load(run)
    with all_cores("Auditing") as workers:
        result = with_commands(cached_audit(stored, workers), stored)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_tables(audit_tables(result))
