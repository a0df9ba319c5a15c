"""The `tasks carve` command: makes tasks by removing the implementation of a project's functions."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from scaffoldbench.cli import options, task_options
from scaffoldbench.cli.exit_codes import CHECK_FAILED
from scaffoldbench.cli.progress import progress


def command(
    repo: Annotated[
        str,
        typer.Argument(
            metavar="REPO", help="A git repository or folder on this machine, or an sdist: name==1.0."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tasks, such as tasks/carved.")],
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many tasks to have of each size.")] = 10,
    lines: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", min=10, max=10**6, help="Lines of code to remove, by default 200. Repeatable."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same tasks.")] = 0,
    rev: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="The commit to carve, by default HEAD.")
    ] = None,
    image: task_options.Image = None,
    dockerfile: task_options.Dockerfile = None,
    apt: task_options.Apt = None,
    pip: task_options.Pip = None,
    setup: task_options.Setup = None,
    test_command: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Replaces the detected one. It must write its results to {report}."
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=1, help="The time limit for one run of the tests, by default 600."
        ),
    ] = None,
    repeats: Annotated[
        int,
        typer.Option(metavar="N", min=2, help="How many times to run the tests first, to find flaky ones."),
    ] = 3,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Make tasks by removing groups of functions that the tests pin down. Repeat the command to resume."""
    from scaffoldbench.authoring.carve.carver import Carver
    from scaffoldbench.authoring.carve.draft import carvable_ecosystem, check_test_command, uncarved
    from scaffoldbench.authoring.carve.project import open_project
    from scaffoldbench.authoring.carve.suite import CarvedSuite
    from scaffoldbench.authoring.carve.summary import carving_tables, describe_carving
    from scaffoldbench.authoring.carve.survey import Surveyor
    from scaffoldbench.authoring.output import check_output_folder
    from scaffoldbench.authoring.recipes import BuildSettings, sandboxes_for_authoring
    from scaffoldbench.config import validate
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.report.table import print_tables

    check_output_folder(out, Path(repo))
    runner_settings, carver = load_runner(runner), None
    given = options.given(image=image, dockerfile=dockerfile and dockerfile.resolve(), apt=apt, pip=pip)
    given |= options.given(setup=setup, test_command=test_command, timeout=timeout)
    sizes = sorted({*(lines or [200])}, reverse=True)  # large groups need the most functions to choose from
    with TemporaryDirectory() as scratch:
        project = open_project(repo, rev, out, Path(scratch))
        ecosystem, suite = carvable_ecosystem(project), CarvedSuite(out, project)
        settings = validate(BuildSettings, suite.test_settings | given, "The options")
        settings.check(Path(repo).resolve(), out)
        check_test_command(settings.test_command)
        if project.note:
            progress(project.note)
        if any(suite.missing(size, limit) for size in sizes):
            sandbox, base = runner_settings.sandbox, suite.environment or settings.base
            with sandboxes_for_authoring(sandbox, base, progress) as environments:
                start = uncarved(project, ecosystem, settings, environments, suite.environment)
                if start.warning:
                    progress(f"Warning: {start.warning}")
                survey = Surveyor(project, ecosystem, start.task, environments, progress).survey(repeats)
                carver = Carver(project, start, survey, suite, environments, progress, seed)
                for size in sizes:
                    carver.carve(size, limit, workers or runner_settings.graders)
    found = describe_carving(suite, sizes, carver)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_tables(carving_tables(suite, sizes, carver, limit))
    if not found["tasks"]:
        raise typer.Exit(CHECK_FAILED)
