"""`RunStore`: the run folder while a run writes to it."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.record.annotations import copy_annotations
from scaffoldbench.record.folder import Run, RunWriter, safe_name
from scaffoldbench.record.manifest import FORMAT_VERSION, ImagePin, Manifest
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.resume.prices import reprice
from scaffoldbench.resume.recovery import recovered_lines
from scaffoldbench.resume.resumption import Resumption
from scaffoldbench.trial.result import without_verdict

RESULTS = Path("results")


class RunStore:
    """The manifest and the trial lines of a run, in memory and on disk. Thread-safe."""

    def __init__(self, writer: RunWriter, manifest: Manifest) -> None:
        """`manifest` is used only if the folder is new. One that exists changes through `apply`."""
        earlier = writer.earlier
        self.writer = writer
        self._keep(earlier.manifest if earlier else manifest)
        self.lines: list[Trial] = []
        self.latest: dict[TrialKey, Trial] = {}
        self._tries: defaultdict[TrialKey, dict[str, Trial]] = defaultdict(dict)
        self._lock = threading.RLock()
        self._remember(earlier.lines if earlier else ())
        if not earlier:
            writer.save_manifest(manifest)
        self.recover()

    @property
    def manifest(self) -> Manifest:
        with self._lock:
            if self._pins:
                self._keep(self._manifest.with_images(self._pins.values()))
            return self._manifest

    @property
    def is_complete(self) -> bool:
        """Whether every trial that any invocation has planned has its verdict."""
        planned = self.manifest
        return all(
            self.is_graded(TrialKey(task.id, task.hash, arm.id, attempt))
            for task, arm, attempt in product(planned.tasks, planned.arms, range(planned.k))
        )

    def is_graded(self, key: TrialKey) -> bool:
        return key in self.latest and self.latest[key].status == "graded"

    def tries(self, key: TrialKey) -> list[Trial]:
        """The last line of each try of a trial that left a folder, oldest first."""
        with self._lock:
            return list(self._tries.get(key, {}).values())

    def as_run(self) -> Run:
        with self._lock:
            return Run(self.writer.path, self.manifest, tuple(self.lines))

    def apply(self, resumption: Resumption) -> None:
        """The manifest is saved last, so that after a crash the next invocation makes the same changes."""
        for arm in resumption.repriced:
            self.add(*reprice(self.as_run(), arm))
        self.add(
            *(
                without_verdict(self.latest[old].without_spend()).model_copy(update=new._asdict())
                for old, new in resumption.regraded.items()
            )
        )
        copy_annotations(self.as_run(), self.as_run(), resumption.regraded)
        if resumption.manifest != self.manifest:
            self.amend(**dict(resumption.manifest))

    def add(self, *trials: Trial) -> None:
        if not trials:
            return
        with self._lock:
            self.writer.append(*trials)
            self._remember(trials)

    def amend(self, **changes: Any) -> None:
        with self._lock:
            self._keep(self.manifest.model_copy(update={**changes, "format_version": FORMAT_VERSION}))
            self.writer.save_manifest(self.manifest)

    def pin_image(self, task_id: str, image_id: str) -> str | None:
        """Record the image that a task runs in. Returns the one that it ran in before, if that differs."""
        with self._lock:
            task = self._tasks[task_id]
            before = self._pins[task_id].image_id if task_id in self._pins else task.image_id
            if before == image_id:
                return None
            pin = ImagePin(task_id=task_id, task_hash=task.hash, image_id=image_id)
            self.writer.pin_image(pin)
            self._pins[task_id] = pin
            return before

    def recover(self) -> None:
        """Add a line for each trace that has none, as after a crash. No trial may be running."""
        self.add(*recovered_lines(self.as_run()))
        self.writer.remove_unused_folders({line.folder for line in self.lines})

    def _keep(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._tasks = {task.id: task for task in manifest.tasks}
        self._pins: dict[str, ImagePin] = {}

    def _remember(self, lines: Sequence[Trial]) -> None:
        self.lines += lines
        for line in lines:
            self.latest[line.key] = line
            if line.folder:
                self._tries[line.key][line.folder] = line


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
