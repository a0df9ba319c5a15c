import json
import signal
import sys
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.cli import options
from scaffoldbench.cli.exit_codes import CHECK_FAILED
from scaffoldbench.errors import InfraError, Interrupted


def command(
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A git repository on this machine.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The suite to fill, such as tasks/mined.")],
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop at so many tasks.")] = None,
    rev: Annotated[str, typer.Option(metavar="COMMIT", help="Walk back from here.")] = "HEAD",
    since: Annotated[
        datetime | None, typer.Option(metavar="YYYY-MM-DD", formats=["%Y-%m-%d"], help="No older commit.")
    ] = None,
    max_lines: Annotated[int, typer.Option(metavar="N", min=1, help="Drop a larger change to source.")] = 500,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="Build on this image.")] = None,
    dockerfile: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Or on this one.")
    ] = None,
    apt: Annotated[list[str] | None, typer.Option(metavar="PACKAGE", help="Install it too.")] = None,
    pip: Annotated[list[str] | None, typer.Option(metavar="REQUIREMENT", help="Install it too.")] = None,
    setup: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="Run it in the repository, with no network.")
    ] = None,
    test_command: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="In place of pytest. It may hold {files} and {report}."),
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="For a run of the tests.")] = 600,
    repeats: Annotated[int, typer.Option(metavar="N", min=2, help="Runs with the fix, and without.")] = 3,
    model: Annotated[str | None, typer.Option(metavar="SPEC", help="Have it write the statements.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", min=0, help="For that model.")] = None,
    runner: options.RunnerName = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Make tasks from the commits that changed both source and tests. The same command resumes."""
    from scaffoldbench.authoring.mine.git_history import Repository
    from scaffoldbench.authoring.mine.miner import Miner
    from scaffoldbench.authoring.mine.settings import MiningSettings, require_isolation
    from scaffoldbench.authoring.mine.suite import MinedSuite
    from scaffoldbench.authoring.mine.summary import describe_mining, mining_tables
    from scaffoldbench.authoring.mine.validate import CandidateValidator
    from scaffoldbench.config import validate
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.formatting import printable
    from scaffoldbench.model.budget import Budget
    from scaffoldbench.model.load import load_model
    from scaffoldbench.report.table import print_tables
    from scaffoldbench.task.environment import Environments

    def progress(line: str) -> None:
        sys.stderr.write(f"{printable(line)}\n")

    started, repository, runner_settings = time.monotonic(), Repository(repo), load_runner(runner)
    given = options.given(image=image, dockerfile=dockerfile and dockerfile.resolve(), apt=apt, pip=pip)
    given |= options.given(setup=setup, test_command=test_command, timeout=timeout, repeats=repeats)
    settings = validate(MiningSettings, {**given, "max_lines": max_lines}, "The options")
    settings.check(repository.path, out)
    commits = repository.history(rev, since.date() if since else None)
    statement_model = load_model(model) if model else None
    if repository.is_shallow:
        progress("This clone is shallow. `git fetch --unshallow` gets the rest of its history.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a CI job's timeout ends it as Ctrl-C does
    with (
        closing(MinedSuite(out, repository.path)) as suite,
        Environments.open(
            runner_settings.sandbox, progress=progress, recipes=[settings.base]
        ) as environments,
    ):
        require_isolation(environments.isolated, runner_settings.sandbox)
        progress(f"Sandbox: {environments.description}")
        validator = CandidateValidator(
            settings, environments, statement_model, Budget(max_cost, suite.spent_usd)
        )
        miner = Miner(
            repository, suite, settings, validator, progress, limit, workers or runner_settings.graders
        )
        try:
            miner.mine(commits)
        except KeyboardInterrupt:
            raise Interrupted("Interrupted. The same command resumes.") from None
        finally:
            found = describe_mining(suite, miner.seen, time.monotonic() - started)
            if as_json:
                print(json.dumps(found, indent=2))
            else:
                print_tables(mining_tables(suite, miner.seen, found["seconds"]))
    unbuilt = [entry for entry in miner.seen if entry.outcome == "environment"]
    if not found["tasks"] and unbuilt:
        raise InfraError(f"No task was made. The first environment that failed said: {unbuilt[0].detail}")
    if not found["tasks"]:
        raise typer.Exit(CHECK_FAILED)
