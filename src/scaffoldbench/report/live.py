"""Whether a run is going, and what its unfinished trials are doing, as another process sees it."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from scaffoldbench.analysis.summary import graded, missing_trials
from scaffoldbench.formatting import count, dollars, duration, plural
from scaffoldbench.record.activity import Activity, TraceFollower, one_line
from scaffoldbench.record.folder import Run, is_being_written, safe_name
from scaffoldbench.record.usage import total_cost
from scaffoldbench.report.table import Table

State = Literal["running", "killed", "incomplete", "stopped_early", "complete"]

_TRY = re.compile(r"(\d+)(?:-try(\d+))?")
_MAX_TERMINAL_ROWS = 50
_MAX_TERMINAL_ACTION = 60


@dataclass(frozen=True)
class OpenTrial:
    """A trial that has a folder, and no line yet."""

    task_id: str
    arm: str
    attempt: int
    activity: Activity


@dataclass(frozen=True)
class LiveRun:
    """A run at one moment."""

    run: Run
    state: State
    open_trials: list[OpenTrial]
    """Under way if the run is going, and otherwise cut off. The earliest is first."""
    at: float

    @classmethod
    def of(cls, path: Path, load: Callable[[Path], Run] = Run.load) -> Self:
        # Asked before and after, or a run that ended or began meanwhile would seem to have been killed.
        was_running = is_being_written(path)
        run, now = load(path), time.time()
        found = sorted(_open_trials(run), key=lambda trial: trial.activity.started_at or now)
        if was_running or is_being_written(path):
            return cls(run, "running", found, now)
        if cut_off := [trial for trial in found if trial.activity.started_at is not None]:
            return cls(run, "killed", cut_off, now)
        if len(graded(run.trials)) == planned_trials(run):
            return cls(run, "complete", [], now)
        return cls(run, "stopped_early" if run.manifest.stopped_early else "incomplete", [], now)

    @property
    def done(self) -> int:
        return len(graded(self.run.trials))

    @property
    def planned(self) -> int:
        return planned_trials(self.run)

    @property
    def spent_usd(self) -> float | None:
        """With what the open trials have paid so far."""
        return total_cost([self.run.spent_usd, *(trial.activity.spent_usd for trial in self.open_trials)])

    @property
    def headline(self) -> str:
        progress = f"{self.done:,} of {plural(self.planned, 'trial')} graded"
        spent = "" if self.spent_usd is None else f", {dollars(self.spent_usd)} spent"
        return f"{self.state.replace('_', ' ').capitalize()}: {progress}{spent}"

    @property
    def advice(self) -> list[str]:
        folder = shlex.quote(str(self.run.path))
        resume = f"To resume, run the same command with `--out {folder}`."
        if self.state == "killed":
            cut_off = plural(len(self.open_trials), "trial")
            return [f"No process is writing this run, and it left {cut_off} unfinished. {resume}"]
        if self.state == "incomplete" and self.run.manifest.is_imported:
            return [f"To grade its patches, run `scaffoldbench grade {folder} --tasks SPEC`."]
        return [resume] if self.state == "incomplete" else []

    def since(self, moment: float | None) -> str:
        return "" if moment is None else duration(max(0, self.at - moment))


def planned_trials(run: Run) -> int:
    return len(run.trials) + sum(missing_trials(run, run.trials_of(arm)) for arm in run.manifest.arms)


def live_tables(run: Run) -> list[Table]:
    """The table of a run that is going or was killed, for the terminal. Any other run has none."""
    if len(graded(run.trials)) == planned_trials(run) and not is_being_written(run.path):
        return []
    live = LiveRun.of(run.path)
    if live.state not in ("running", "killed"):
        return []
    rows = [
        [
            f"{trial.task_id} {trial.arm} #{trial.attempt}",
            count(trial.activity.step),
            dollars(trial.activity.cost_usd),
            live.since(trial.activity.last_event_at),
            one_line(trial.activity.doing, _MAX_TERMINAL_ACTION),
        ]
        for trial in live.open_trials[:_MAX_TERMINAL_ROWS]
    ]
    hidden = len(live.open_trials) - len(rows)
    notes = [*[f"And {hidden:,} more, which `scaffoldbench view` shows."] * (hidden > 0), *live.advice]
    return [Table(live.headline, ["trial", "step", "spend", "quiet for", "last action"], rows, notes)]


def _open_trials(run: Run) -> Iterator[OpenTrial]:
    """Only the folders of tasks that lack a verdict are listed, since a run can have many thousands."""
    recorded = {line.folder for line in run.lines}
    verdicts = Counter((trial.task_id, trial.arm_id) for trial in graded(run.trials))
    started = set(_names_in(run.path / "trials"))
    for task in (task for task in run.manifest.tasks if started and safe_name(task.id) in started):
        for arm in (arm for arm in run.manifest.arms if verdicts[task.id, arm.id] < run.manifest.k):
            parent = f"trials/{safe_name(task.id)}/{safe_name(arm.id)}"
            tries = filter(None, map(_TRY.fullmatch, _names_in(run.path / parent)))
            newest = {int(each[1]): each[0] for each in sorted(tries, key=lambda each: int(each[2] or 1))}
            for attempt, name in newest.items():
                if f"{parent}/{name}" not in recorded:
                    follower = _follower(run.path / parent / name, run.manifest.created_at)
                    yield OpenTrial(task.id, arm.label, attempt, follower.read())


@lru_cache(maxsize=4096)  # the viewer asks again every few seconds
def _follower(folder: Path, run_created_at: object) -> TraceFollower:
    """The time tells this run from an earlier one that had the same folder."""
    return TraceFollower(folder)


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return [entry.name for entry in folder.iterdir()]
    return []
