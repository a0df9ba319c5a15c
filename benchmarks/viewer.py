"""The CPU time of listing many runs, of searching traces, and of a run's live display.

    python -m benchmarks.viewer [--runs 300] [--workers 32]

The runs and traces are made up, in a temporary folder.
"""

import argparse
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from unittest import mock

from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import RunWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.run.progress import Progress
from tests.support.runs import make_run
from tests.support.traces import Recorder, make_traced_run

OUTPUT = "a line of a command's output, of about the usual length\n" * 40
DISPLAY_SECONDS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--workers", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["SCAFFOLDBENCH_CACHE"] = str(root / "cache")
        rows = [
            *listing(root / "many", options.runs),
            *searching(root / "traced"),
            display(root / "live", options.workers),
        ]
    print_tables([Table("CPU time", ["work", "ms"], [[work, f"{1000 * cpu:,.0f}"] for work, cpu in rows])])


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def listing(root: Path, runs: int) -> list[tuple[str, float]]:
    first = make_run(root / "0", {"a": "1 0 " * 50, "b": "0 1 " * 50}).path
    for number in range(1, runs):
        shutil.copytree(first, root / str(number))
    site = Site(root)
    return [
        (f"the index of {runs} runs of 200 trials, {when}", cpu_seconds(lambda: site.get("/", {})))
        for when in ("the first time", "again")
    ]


def searching(folder: Path) -> list[tuple[str, float]]:
    steps = [(f"command {number}", f"{number} {OUTPUT}") for number in range(50)]
    make_traced_run(folder, {"a": "0 " * 200}, lambda *_: steps, trial=lambda *_: {"diagnosed": True})
    site = Site(folder)
    return [
        (
            f"searching 200 traces of 50 steps for a text that {who} has",
            cpu_seconds(partial(site.get, f"/{folder.name}/trials", {"q": text})),
        )
        for who, text in (("none", "absent"), ("each", "command 7"))
    ]


def display(folder: Path, workers: int) -> tuple[str, float]:
    """What the display's thread uses, while each trial takes a step a second."""
    terminal = mock.patch.dict(os.environ, FORCE_COLOR="1", TERM="xterm", COLUMNS="160", LINES="50")
    labels = {TrialKey(f"task-{number}", "", "a", 0): "a" for number in range(workers)}
    with terminal, RunWriter(folder) as writer, redirect_stderr(io.StringIO()):
        recorders = [Recorder(folder / writer.new_trial_folder(key)) for key in labels]
        progress = Progress()
        with progress.working(labels, writer), progress.live(workers, 0, Budget(None)):
            started = time.process_time() - time.thread_time()
            for step in range(DISPLAY_SECONDS):
                for recorder in recorders:
                    recorder.ask(f"command {step}")
                    recorder.answer(f"{step} {OUTPUT}")
                time.sleep(1)
            used = time.process_time() - time.thread_time() - started
    return f"a second of the terminal's display, with {workers} trials under way", used / DISPLAY_SECONDS


if __name__ == "__main__":
    main()
