"""A progress bar on standard error, for the commands that read every trace."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scaffoldbench.analysis.each_trial import Workers
from scaffoldbench.experiment.runner import usable_cores

_MAX_WORKERS = 8
_REDRAW_SECONDS = 0.1


@contextmanager
def all_cores(label: str) -> Iterator[Workers]:
    """Workers for every core. On a terminal they show a bar, which goes when they are done."""
    count = min(usable_cores(), _MAX_WORKERS)
    if not sys.stderr.isatty():
        yield Workers(count)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # It has no thread of its own, as the workers are forked.
    bar = Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    )
    task, drawn = bar.add_task(label), 0.0

    def show(done: int, total: int) -> None:
        nonlocal drawn
        bar.update(task, completed=done, total=total)
        bar.start()
        if time.monotonic() - drawn > _REDRAW_SECONDS:
            drawn = time.monotonic()
            bar.refresh()

    try:
        yield Workers(count, show)
    finally:
        if bar.live.is_started:
            bar.stop()
