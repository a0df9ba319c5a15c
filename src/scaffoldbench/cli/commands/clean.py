"""The `clean` command: removes what crashed or killed runs left behind."""

import typer

from scaffoldbench.cli.exit_codes import INCOMPLETE


def command() -> None:
    """Remove the containers, snapshots and folders left by dead runs. Live runs and the cache are kept."""
    from scaffoldbench.formatting import plural, printable
    from scaffoldbench.sandbox.cleanup import clean

    cleaned = clean()
    if cleaned.runs:
        removed = f"{plural(cleaned.containers, 'container')}, {plural(cleaned.snapshots, 'snapshot')}"
        print(f"Removed what {plural(cleaned.runs, 'dead run')} left: {removed} and their working folders.")
    elif not cleaned.out_of_reach:
        print("Nothing to remove.")
    for reason in cleaned.out_of_reach:
        typer.echo(printable(f"A dead run was not cleaned up. {reason}."), err=True)
    if cleaned.out_of_reach:
        raise typer.Exit(INCOMPLETE)
