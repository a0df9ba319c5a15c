"""The `tasks check` command: validates tasks by running their tests."""

import json
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.exit_codes import CHECK_FAILED
from scaffoldbench.cli.progress import progress
from scaffoldbench.errors import InputError, Interrupted


def command(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC", help="A suite, a folder, a file of rows or a data set.")
    ],
    ids: options.Ids = None,
    repeats: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="How many times to run the tests with the fix, and without."),
    ] = 3,
    relist: Annotated[
        bool, typer.Option("--relist", help="Derive the test lists again, replacing existing ones.")
    ] = False,
    write_exclusions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List flaky and broken tasks, for run --exclude-from.")
    ] = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Check that each task's tests pass with the gold fix and fail without it. Fill in empty test lists."""
    from scaffoldbench.authoring.check_report import check_tables, describe_check, describe_machine
    from scaffoldbench.authoring.check_suite import check_tasks, update_exclusions, without_lists
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.report.table import print_tables
    from scaffoldbench.task.environment import Environments
    from scaffoldbench.task.git_address import GitAddress
    from scaffoldbench.task.load import load_tasks
    from scaffoldbench.task.select import Selection

    tasks = load_tasks(spec, Selection(ids=tuple(options.comma_separated(ids))), drafts=True)
    if relist:
        tasks = [without_lists(task) for task in tasks]
    if GitAddress.parse(spec) and any(task.folder and task.lacks_test_lists for task in tasks):
        raise InputError(f"Test lists cannot be saved to {spec}. Clone it, and check the folder.")
    runner_settings = load_runner(runner)
    if write_exclusions:
        update_exclusions(write_exclusions, [])  # fail now if the file cannot be written
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a CI job's timeout ends it as Ctrl-C does
    done = {}
    with Environments.open(
        runner_settings.sandbox, progress=progress, recipes=[task.recipe for task in tasks]
    ) as environments:
        machine = describe_machine(environments.description, runner_settings.sandbox)
        network = runner_settings.sandbox.grading_network
        checks = check_tasks(
            tasks, environments, repeats=repeats, workers=workers or runner_settings.graders, network=network
        )
        with suppress(KeyboardInterrupt), closing(checks):
            for check in checks:
                done[check.task.id] = check
                progress(f"[{len(done)}/{len(tasks)}] {check.task.id}: {check.status}")
                if write_exclusions:
                    update_exclusions(write_exclusions, [check])

    results = [done[task.id] for task in tasks if task.id in done]
    if as_json:
        found = {"machine": machine, "repeats": repeats, "tasks": [describe_check(c) for c in results]}
        print(json.dumps(found, indent=2))
    elif results:
        print_tables(check_tables(results, machine, repeats, write_exclusions))
    if unchecked := len(tasks) - sum(check.status != "unchecked" for check in results):
        raise Interrupted(
            f"{unchecked} of {len(tasks)} could not be checked. Name them with --ids to try again."
        )
    if any(check.status != "sound" for check in results):
        raise typer.Exit(CHECK_FAILED)
