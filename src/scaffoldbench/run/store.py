"""The run folder while a run goes on: what is done, what a crash left behind, and what is new."""

import threading
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import product
from math import fsum
from pathlib import Path
from typing import Any

from scaffoldbench.analysis.counts import count_events
from scaffoldbench.analysis.prompt_cache import private_cost
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.arms import label
from scaffoldbench.record.events import MAIN_SPAN, Call, End, Start
from scaffoldbench.record.folder import PATCH, TRACE, VERDICT, Run, RunWriter, safe_name
from scaffoldbench.record.manifest import Manifest
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.trial import INFRA_ERROR, INTERRUPTED, Trial, TrialKey
from scaffoldbench.record.usage import total_cost, total_usage

RESULTS = Path("results")


class RunStore:
    """Adds a plan to a folder, new or resumed. Safe to use from any thread."""

    def __init__(self, writer: RunWriter, manifest: Manifest) -> None:
        earlier = writer.earlier
        self.writer = writer
        self.manifest = _merged(earlier.manifest, manifest) if earlier else manifest
        self.lines = list(earlier.lines) if earlier else []
        self.latest = {line.key: line for line in self.lines}
        self._lock = threading.RLock()
        writer.save_manifest(self.manifest)
        self.recover()

    @property
    def known_spend_usd(self) -> float:
        return fsum(line.spent_usd or line.spent_at_least_usd for line in self.lines)

    @property
    def is_complete(self) -> bool:
        """Every trial that any sitting has planned has its verdict."""
        planned = self.manifest
        return all(
            self.is_graded(TrialKey(task.id, task.hash, arm.id, attempt))
            for task, arm, attempt in product(planned.tasks, planned.arms, range(planned.k))
        )

    @property
    def outdated(self) -> int:
        """How many verdicts have just left the scores, because their arm or their task has changed."""
        before = self.writer.earlier.trials if self.writer.earlier else []
        now = {trial.key for trial in self.as_run().trials}
        return sum(trial.status == "graded" and trial.key not in now for trial in before)

    def is_graded(self, key: TrialKey) -> bool:
        return key in self.latest and self.latest[key].status == "graded"

    def awaiting_verdict(self, key: TrialKey) -> Trial | None:
        """The trial, if its agent has finished and its patch, or a verdict made in place, is still there."""
        trial = self.latest.get(key)
        if not (trial and trial.awaits_grading):
            return None
        folder = self.writer.path / str(trial.folder)
        return trial if (folder / PATCH).is_file() or (folder / VERDICT).is_file() else None

    def add(self, trial: Trial) -> None:
        with self._lock:
            self.writer.append(trial)
            self.lines.append(trial)
            self.latest[trial.key] = trial

    def amend(self, **changes: Any) -> None:
        with self._lock:
            self.manifest = self.manifest.model_copy(update=changes)
            self.writer.save_manifest(self.manifest)

    def pin_image(self, task_id: str, image_id: str) -> str | None:
        """Record the image that a task runs in. Returns the one that it ran in before, if that differs."""
        with self._lock:
            tasks = {task.id: task for task in self.manifest.tasks}
            before = tasks[task_id].image_id
            if before == image_id:
                return None
            tasks[task_id] = tasks[task_id].model_copy(update={"image_id": image_id})
            self.amend(tasks=tuple(tasks.values()))
            return before

    def as_run(self) -> Run:
        with self._lock:
            return Run(self.writer.path, self.manifest, tuple(self.lines))

    def recover(self) -> None:
        """Give a line to each trace that has none, as after a crash. No trial may be under way."""
        for trial in self._unrecorded():
            verdict = self.latest[trial.key] if self.is_graded(trial.key) else None
            self.add(trial)
            if verdict:
                # An older try must put its spend on the books without displacing a later one's verdict.
                self.add(already_paid(verdict))

    def _unrecorded(self) -> Iterator[Trial]:
        recorded = {line.folder for line in self.lines}
        labels = {arm.id: arm.label for arm in self.manifest.arms}
        for path in sorted(self.writer.path.glob("trials/*/*/*/")):
            folder = path.relative_to(self.writer.path).as_posix()
            if folder not in recorded and (path / TRACE).is_file():
                trace = Trace.load(path / TRACE)
                for start in trace.all(Start)[:1]:
                    yield trial_from(trace, labels.get(start.arm_id, start.arm_id), folder)


def trial_from(trace: Trace, arm_label: str, folder: str | None) -> Trial:
    """A trial's line, short of its verdict. A trace with no end is that of an interrupted trial."""
    start = trace.all(Start)[0]
    ends = [end for end in trace.all(End) if end.span == MAIN_SPAN]
    end = ends[-1] if ends else End(stop=INTERRUPTED, seconds=trace.events[-1].at - start.at)
    calls = trace.all(Call)
    paid = [call.bill.cost_usd for call in calls if not call.shared]
    return Trial(
        task_id=start.task_id,
        task_hash=start.task_hash,
        arm=arm_label,
        arm_id=start.arm_id,
        attempt=start.attempt,
        status="infra_error" if end.stop == INFRA_ERROR else "ungraded",
        stop=end.stop,
        error=end.detail if end.stop in (INFRA_ERROR, INTERRUPTED) else "",
        steps=sum(call.role == "agent" and call.reply is not None for call in calls),
        usage=total_usage(call.bill.usage for call in calls),
        usage_estimated=any(call.bill.estimated for call in calls),
        cost_usd=total_cost(call.bill.cost_usd for call in calls),
        private_cost_usd=private_cost(trace),
        spent_usd=total_cost(paid),
        spent_at_least_usd=fsum(filter(None, paid)),
        seconds=round(end.seconds, 3),
        finished_at=time.time(),
        counts=count_events(trace),
        folder=folder,
    )


def already_paid(trial: Trial) -> Trial:
    """For a second line about a trial whose spend is on an earlier one."""
    return trial.model_copy(update={"spent_usd": 0.0, "spent_at_least_usd": 0.0})


def new_run_folder(name: str) -> Path:
    stem = f"{safe_name(name)}-{datetime.now():%Y%m%d-%H%M%S}"
    folder, number = RESULTS / stem, 1
    while True:
        try:
            folder.mkdir(parents=True)
        except FileExistsError as error:
            if not RESULTS.is_dir():
                raise InputError(f"{RESULTS} is not a folder. Name one with --out.") from error
            number += 1
            folder = RESULTS / f"{stem}-{number}"
        except OSError as error:
            raise InputError(
                f"{folder} cannot be made ({error.strerror}). Name a folder with --out."
            ) from error
        else:
            return folder


def _merged(earlier: Manifest, new: Manifest) -> Manifest:
    """An arm or a task replaces its namesake, and all the others stay."""
    replaced = {arm.id for arm in new.arms} | {arm.names for arm in new.arms}
    arms = [arm for arm in earlier.arms if not {arm.id, arm.names} & replaced] + list(new.arms)
    if len({arm.model for arm in arms}) > 1:
        arms = [
            arm.model_copy(update={"label": label(arm.scaffold, arm.compaction, arm.model)})
            if arm.scaffold
            else arm
            for arm in arms
        ]
    tasks = {task.id: task for task in earlier.tasks}
    tasks |= {task.id: task for task in new.tasks if task.id not in tasks or tasks[task.id].hash != task.hash}
    return new.model_copy(
        update={
            "created_at": earlier.created_at,
            "stopped_early": earlier.stopped_early,
            "k": max(earlier.k, new.k),
            "arms": tuple(arms),
            "tasks": tuple(tasks.values()),
        }
    )
