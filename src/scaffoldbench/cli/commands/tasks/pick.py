"""The `tasks pick` command: chooses the tasks that tell systems apart, from earlier runs."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scaffoldbench.errors import InputError
from scaffoldbench.formatting import percent, plural, printable

if TYPE_CHECKING:
    from scaffoldbench.analysis.pick import Pick

_ENOUGH_SYSTEMS = 4


def command(
    sources: Annotated[
        list[Path], typer.Option("--from", metavar="RUN...", help="Earlier runs, yours or imported.")
    ],
    size: Annotated[int, typer.Option(metavar="N", min=1, help="How many tasks to pick.")],
    more: Annotated[list[Path] | None, typer.Argument(metavar="RUN", hidden=True)] = None,
    like: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARM", help="Pick for systems as strong as this arm. By default, the strongest."
        ),
    ] = None,
    strength: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="Pick for systems with this pass@1 instead.")
    ] = None,
    tasks: Annotated[str | None, typer.Option(metavar="SPEC", help="Pick only among these tasks.")] = None,
) -> None:
    """Print the ids of the tasks that best tell systems apart for their cost, best first."""
    from scaffoldbench.analysis.history import History
    from scaffoldbench.analysis.pick import pick
    from scaffoldbench.record.folder import Run
    from scaffoldbench.task.load import load_tasks

    if like and strength is not None:
        raise InputError("--like and --strength both say how strong the systems are. Give one of them.")
    if strength is not None and not 1 <= strength <= 99:
        raise InputError(f"--strength is {strength:g}. Give a percentage from 1 to 99, such as 70.")
    history = History.of([Run.load(path) for path in (*sources, *(more or ()))])
    among = {task.id for task in load_tasks(tasks)} if tasks else None
    solve_rate = None if strength is None else strength / 100
    picked = pick(history, size, like=like or (), solve_rate=solve_rate, among=among)
    for note in (*history.notes, *_notes(picked, len(history.systems))):
        print(printable(note), file=sys.stderr)
    print("\n".join(map(printable, picked.ids)))


def _notes(picked: "Pick", systems: int) -> Iterator[str]:
    yield (
        f"Picked {len(picked.ids):,} of {plural(picked.candidates, 'task')} from {plural(systems, 'arm')}, "
        f"for systems that pass about {percent(picked.solve_rate, 0)} (the nearest is {picked.nearest})."
    )
    yield (
        f"By estimate they hold {percent(picked.information_share, 0)} of the information, for "
        f"{percent(picked.cost_share, 0)} of the cost"
        f"{'' if picked.has_costs else ', which is guessed from their difficulty'}."
    )
    if picked.near_systems < _ENOUGH_SYSTEMS:
        yield "Warning: few arms of that strength ran these tasks, so a sample may do nearly as well."
    yield "Such tasks exaggerate a gap. Scores and margins on them are not the whole suite's."
