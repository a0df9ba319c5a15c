from scaffoldbench.cli.options import Json, RunFolder


def command(run: RunFolder, as_json: Json = False) -> None:
    """Print a run's closing table again."""
    from scaffoldbench.analysis.summary import summarise
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.terminal import print_report

    stored = Run.load(run)
    if as_json:
        print(summarise(stored).model_dump_json(indent=2))
    else:
        print_report(stored)
