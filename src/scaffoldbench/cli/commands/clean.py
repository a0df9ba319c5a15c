"""The `clean` command: removes what dead runs left behind, and unused images and cached files."""

from contextlib import nullcontext
from typing import Annotated

import typer

from scaffoldbench.cli.exit_codes import INCOMPLETE
from scaffoldbench.cli.options import comma_separated
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.formatting import plural, printable


def command(
    images: Annotated[
        bool, typer.Option("--images", help="Also remove the unused images that we built or pulled.")
    ] = False,
    cache: Annotated[
        bool, typer.Option("--cache", help="Also remove the cached downloads and indexes.")
    ] = False,
    ids: Annotated[
        str | None, typer.Option(metavar="A,B", help="Only the images that these tasks alone use.")
    ] = None,
    unused_for: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Only the images that were not used for so long.")
    ] = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what takes the disk, by task, and remove nothing.")
    ] = False,
) -> None:
    """Remove the containers, snapshots and folders left by dead runs. Live runs and results are kept."""
    if not (images or cache) and (ids or unused_for or dry_run):
        raise InputError("--ids, --unused-for and --dry-run need --images or --cache. Add one of them.")
    if ids is not None and not comma_separated(ids):  # as after a `$(...)` that failed
        raise InputError("--ids lists no task. Name one, or leave the option out to clean them all.")
    is_complete = dry_run or _clean_up_dead_runs(quiet=images or cache)
    if images or cache:
        from scaffoldbench.sandbox.locks import locked
        from scaffoldbench.sandbox.owner import RECLAIMING

        with nullcontext() if dry_run else locked(RECLAIMING):
            _reclaim(images, cache, comma_separated(ids), unused_for, dry_run)
    if not is_complete:
        raise typer.Exit(INCOMPLETE)


def _clean_up_dead_runs(*, quiet: bool) -> bool:
    from scaffoldbench.sandbox.cleanup import clean

    cleaned = clean()
    if cleaned.runs:
        removed = f"{plural(cleaned.containers, 'container')}, {plural(cleaned.snapshots, 'snapshot')}"
        print(f"Removed what {plural(cleaned.runs, 'dead run')} left: {removed} and their working folders.")
    elif not (cleaned.out_of_reach or quiet):
        print("Nothing to remove.")
    for reason in cleaned.out_of_reach:
        typer.echo(printable(f"A dead run was not cleaned up. {reason}."), err=True)
    return not cleaned.out_of_reach


def _reclaim(images: bool, cache: bool, task_ids: list[str], unused_days: float, dry_run: bool) -> None:
    from scaffoldbench.report.disk import disk_table
    from scaffoldbench.report.table import print_tables
    from scaffoldbench.sandbox.docker_engine import Engine
    from scaffoldbench.sandbox.image_uses import noted_uses
    from scaffoldbench.sandbox.reclaim import findings, remove_unused
    from scaffoldbench.sandbox.stored import cache_items, docker_items, local_items

    timed_uses = list(noted_uses())
    uses = [use for use, _ in timed_uses]
    items = list(cache_items()) if cache else []
    if images:
        items += local_items(uses)
        try:
            items += docker_items(Engine(), uses)
        except InfraError as error:
            typer.echo(printable(f"Docker's images are left out. {error}."), err=True)
    found = findings(items, timed_uses, task_ids=task_ids, unused_days=unused_days)
    print_tables([disk_table(found if dry_run else remove_unused(found, uses), dry_run=dry_run)])
