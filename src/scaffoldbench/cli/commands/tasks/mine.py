"""The `tasks mine` command: makes tasks from a git repository's history."""

import json
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options, task_options
from scaffoldbench.cli.confirm import confirm_unpriced
from scaffoldbench.cli.exit_codes import CHECK_FAILED
from scaffoldbench.cli.progress import progress
from scaffoldbench.errors import InfraError


def command(
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A git repository on this machine.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tasks, such as tasks/mined.")],
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many tasks.")] = None,
    rev: Annotated[str, typer.Option(metavar="COMMIT", help="The newest commit to try.")] = "HEAD",
    since: Annotated[
        datetime | None,
        typer.Option(metavar="YYYY-MM-DD", formats=["%Y-%m-%d"], help="Skip commits before this date."),
    ] = None,
    max_lines: Annotated[
        int, typer.Option(metavar="N", min=1, help="Skip commits that change more source lines than this.")
    ] = 500,
    image: task_options.Image = None,
    dockerfile: task_options.Dockerfile = None,
    apt: task_options.Apt = None,
    pip: task_options.Pip = None,
    setup: task_options.Setup = None,
    test_command: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Replaces the detected one. It may contain {files} and {report}."
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="The time limit for one run of the tests.")
    ] = 600,
    repeats: Annotated[
        int,
        typer.Option(metavar="N", min=2, help="How many times to run the tests with the fix, and without."),
    ] = 3,
    issues: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Use linked issues' text, from a file or github:OWNER/NAME."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A model to write the problem statements.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="The budget for --model.")
    ] = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Make tasks from the commits that changed both source and tests. Repeat the command to resume."""
    from scaffoldbench.authoring.git_history import Repository
    from scaffoldbench.authoring.mine.issues import open_issues
    from scaffoldbench.authoring.mine.miner import Miner
    from scaffoldbench.authoring.mine.settings import MiningSettings
    from scaffoldbench.authoring.mine.suite import MinedSuite
    from scaffoldbench.authoring.mine.summary import describe_mining, mining_tables
    from scaffoldbench.authoring.mine.validate import CandidateValidator
    from scaffoldbench.authoring.recipes import sandboxes_for_authoring
    from scaffoldbench.config import validate
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.model.budget import Budget
    from scaffoldbench.model.load import load_model
    from scaffoldbench.model.prices import is_priced
    from scaffoldbench.model.settings import settings_of
    from scaffoldbench.report.prices import GIVE_A_PRICE
    from scaffoldbench.report.table import print_tables

    started, repository, runner_settings = time.monotonic(), Repository(repo), load_runner(runner)
    given = options.given(image=image, dockerfile=dockerfile and dockerfile.resolve(), apt=apt, pip=pip)
    given |= options.given(setup=setup, test_command=test_command, timeout=timeout, repeats=repeats)
    settings = validate(MiningSettings, {**given, "max_lines": max_lines}, "The options")
    settings.check(repository.path, out)
    commits = repository.history(rev, since.date() if since else None)
    linked = open_issues(issues, repository.name) if issues else None
    statement_model = load_model(model) if model else None
    if model and max_cost is not None and settings_of(model) and not is_priced(model):
        progress(f"Warning: --max-cost cannot hold, since {model} has no price. {GIVE_A_PRICE}")
        confirm_unpriced([model], max_cost)
    if repository.is_shallow:
        progress("This clone is shallow. `git fetch --unshallow` gets the rest of its history.")

    with (
        closing(MinedSuite(out, repository.path)) as suite,
        sandboxes_for_authoring(runner_settings.sandbox, settings.base, progress) as environments,
    ):
        validator = CandidateValidator(
            settings, environments, statement_model, Budget(max_cost, suite.spent_usd), linked
        )
        miner = Miner(
            repository, suite, settings, validator, progress, limit, workers or runner_settings.graders
        )
        try:
            miner.mine(commits)
        finally:
            found = describe_mining(suite, miner.seen, time.monotonic() - started)
            if as_json:
                print(json.dumps(found, indent=2))
            else:
                print_tables(mining_tables(suite, miner.seen, found["seconds"]))
    unbuilt = [entry for entry in miner.seen if entry.outcome == "environment"]
    if not found["tasks"] and unbuilt:
        raise InfraError(f"No task was made. The first environment error: {unbuilt[0].detail}")
    if not found["tasks"]:
        raise typer.Exit(CHECK_FAILED)
