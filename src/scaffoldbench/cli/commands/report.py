"""The `report` command: prints a stored run's results."""

import json
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli.options import BaselineArm, Json, Margin, RunOrRuns, check_margin
from scaffoldbench.errors import InputError


def command(
    run: RunOrRuns = Path("results"),
    as_json: Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained HTML page, with charts.")
    ] = None,
    markdown: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the summary as Markdown. With -, print only that."),
    ] = None,
    failures: Annotated[
        bool, typer.Option("--failures", help="List the failed and flagged trials, with their evidence.")
    ] = False,
    baseline_arm: BaselineArm = None,
    margin: Margin = None,
) -> None:
    """Print which arm to ship, pass rates, tokens, costs and why trials failed, or list a folder's runs."""
    from scaffoldbench.record.folder import Run
    from scaffoldbench.report.failures import print_failures
    from scaffoldbench.report.live import live_tables
    from scaffoldbench.report.markdown import to_markdown
    from scaffoldbench.report.run_report import RunReport
    from scaffoldbench.report.run_table import holds_runs, print_runs
    from scaffoldbench.report.table import print_tables

    if holds_runs(run) and not (html or markdown or failures):
        print_runs(run, as_json=as_json)
        return
    check_margin(margin)
    prints_markdown = markdown == Path("-")
    if prints_markdown and (as_json or failures):
        raise InputError("`--markdown -` prints only Markdown. Name a file, or drop --json and --failures.")
    report = RunReport.of(Run.load(run), baseline_arm=baseline_arm, margin=margin)
    if html:
        from scaffoldbench.report.pages.overview import overview

        _write(html, overview(report, linked=False))
    if markdown and not prints_markdown:
        _write(markdown, to_markdown(report.brief()).encode())
    if prints_markdown:
        print(to_markdown(report.brief()), end="")
    elif failures:
        print_failures(report.run, as_json=as_json)
    elif as_json:
        print(json.dumps(report.as_json(), indent=2, ensure_ascii=False))
    else:
        print_tables([*report.full(), *live_tables(report.run)])


def _write(path: Path, content: bytes) -> None:
    from scaffoldbench.files import write_atomically

    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Name another file.") from error
