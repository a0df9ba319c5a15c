"""Reading a run folder, and writing to it under a lock."""

import fcntl
import json
import re
import shutil
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from pathlib import Path
from typing import Self

from scaffoldbench.config import validate
from scaffoldbench.errors import FatalInfraError, InputError
from scaffoldbench.files import content_hash, parse_json, read_text, write_atomically
from scaffoldbench.record.journal import Journal, read_journal, unwritable
from scaffoldbench.record.manifest import FORMAT_VERSION, ArmInfo, ImagePin, Manifest
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.record.usage import total_cost

MANIFEST = "run.json"
TRIALS = "trials.jsonl"
IMAGES = "images.jsonl"
TRACE = "trace.jsonl"
PATCH = "patch.diff"
TEST_OUTPUT = "test_output.txt"
TEST_RESULTS = "tests.json"
VERDICT = "verdict.json"
ARTIFACTS = "artifacts.tar"
TRIAL_FOLDERS = "trials/*/*/*/"
LOCK = ".lock"
_LOCK_TRIES = 10


@dataclass(frozen=True)
class Run:
    """A stored run. It can be read while it is being written."""

    path: Path
    manifest: Manifest
    lines: Sequence[Trial]
    """Every line ever written, superseded ones included."""

    @classmethod
    def load(cls, path: Path) -> Self:
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}. Name a folder in results/.")
        lines = (
            read_journal(path / TRIALS, Trial.model_validate_json, bounded=True)
            if (path / TRIALS).exists()
            else []
        )
        return cls(path, _current_manifest(path), lines)

    @cached_property
    def trials(self) -> list[Trial]:
        """The last line for each task, arm and attempt. Earlier versions of an arm or task are left out."""
        labels = {arm.id: arm.label for arm in self.manifest.arms}
        tasks = {(task.id, task.hash) for task in self.manifest.tasks}
        return [
            line if line.arm == labels[line.arm_id] else line.model_copy(update={"arm": labels[line.arm_id]})
            for line in {line.key: line for line in self.lines}.values()
            if line.arm_id in labels and (line.task_id, line.task_hash) in tasks
        ]

    @property
    def spent_usd(self) -> float | None:
        """All that the run paid, for trials that were interrupted or superseded too."""
        total = total_cost(line.spent_usd for line in self._priced_lines())
        return None if self.manifest.is_imported and not total else total  # one with no costs was not free

    @property
    def known_spend_usd(self) -> float:
        """The part of `spent_usd` whose price is known."""
        return fsum(line.spent_usd or line.spent_at_least_usd for line in self._priced_lines())

    @property
    def unconfirmed_usd(self) -> float:
        """The most that calls whose bill never arrived may have cost beyond `spent_usd`."""
        return fsum({line.folder: line.unconfirmed_usd for line in self.lines}.values())

    def trials_of(self, arm: ArmInfo) -> list[Trial]:
        return [trial for trial in self.trials if trial.arm_id == arm.id]

    def file(self, trial: Trial, name: str) -> Path | None:
        return trial.file(self.path, name)

    def trace(self, trial: Trial) -> Trace | None:
        path = self.file(trial, TRACE)
        return Trace.load(path) if path else None

    def _priced_lines(self) -> Iterator[Trial]:
        """All lines but those whose unknown spend a later line has priced."""
        repriced_at = {line.folder: index for index, line in enumerate(self.lines) if line.repriced}
        for index, line in enumerate(self.lines):
            if line.spent_usd is not None or index >= repriced_at.get(line.folder, 0):
                yield line


class RunWriter:
    """Locks a run folder against other processes, and writes its files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.newest_folders: dict[TrialKey, str] = {}
        """For each trial that this writer has started, the folder of its latest try."""
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not (path / LOCK).exists() and not (path / MANIFEST).exists() and any(path.iterdir()):
                raise InputError(f"{path} holds other files and is not a run folder. Choose another --out.")
            self._lock = (path / LOCK).open("w")
        except OSError as error:
            raise InputError(f"{path} cannot be used ({error.strerror}). Choose another --out.") from error
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                # The kernel drops this lock with the process, so even `kill -9` leaves none behind.
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)  # `is_being_written` holds it for an instant
        else:
            self._lock.close()
            raise InputError(f"Another process is writing {path}. Wait, or choose another --out.")
        try:
            self.earlier = Run.load(path) if (path / MANIFEST).exists() else None
            self._journal = Journal(path / TRIALS)
        except BaseException:
            self._lock.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if (self.path / IMAGES).exists():
            with suppress(FatalInfraError, InputError):  # readers merge the two files themselves
                self.save_manifest(_current_manifest(self.path))
        self._journal.close()
        self._lock.close()

    def save_manifest(self, manifest: Manifest) -> None:
        """`manifest` must hold every image that was pinned."""
        self.save(MANIFEST, json.dumps(manifest.model_dump(mode="json"), indent=2).encode() + b"\n")
        (self.path / IMAGES).unlink(missing_ok=True)

    def pin_image(self, pin: ImagePin) -> None:
        """Pins have a journal, since writing `run.json` again for each task would take quadratic time."""
        with closing(Journal(self.path / IMAGES)) as journal:
            journal.append(pin)

    def save(self, relative: str, data: bytes) -> None:
        try:
            write_atomically(self.path / relative, data)
        except OSError as error:
            raise unwritable(self.path / relative, error) from error

    def save_test_results(self, trial: Trial, results: Mapping[str, str]) -> None:
        """Nothing is written for a trial that has none, except over those of an earlier grading."""
        if results or trial.file(self.path, TEST_RESULTS):
            self.save(f"{trial.folder}/{TEST_RESULTS}", json.dumps(dict(results), indent=0).encode())

    def append(self, *trials: Trial, sync: bool = True) -> None:
        self._journal.append(*trials, sync=sync)

    def remove_unused_folders(self, used: Container[str | None]) -> None:
        """Remove the folders of tries that were cut off before they had stored anything."""
        for folder in self.path.glob(TRIAL_FOLDERS):
            if folder.relative_to(self.path).as_posix() in used:
                continue
            if not any(file.stat().st_size for file in folder.iterdir()):
                shutil.rmtree(folder)

    def new_trial_folder(self, key: TrialKey) -> str:
        """A folder that no earlier try of this trial has used, relative to the run."""
        first = f"trials/{safe_name(key.task_id)}/{safe_name(key.arm_id)}/{key.attempt}"
        folder, tries = first, 1
        while True:
            try:
                (self.path / folder).mkdir(parents=True)
            except FileExistsError:
                tries += 1
                folder = f"{first}-try{tries}"
            except OSError as error:
                raise unwritable(self.path / folder, error) from error
            else:
                self.newest_folders[key] = folder
                return folder


def is_being_written(run: Path) -> bool:
    """Whether a living process has a `RunWriter` open on this folder."""
    try:
        with (run / LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def safe_name(name: str) -> str:
    """A file name for any text: the text itself where that is harmless, and never the same for two."""
    if re.fullmatch(r"\w[\w.+-]{0,99}", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}-{content_hash(name)[:8]}"


def recorded_commits(run: Path | None) -> dict[str, str]:
    """The `task_commits` of the run in a folder, if there is one."""
    return _load_manifest(run / MANIFEST).task_commits if run and (run / MANIFEST).is_file() else {}


def _current_manifest(run: Path) -> Manifest:
    """`run.json`, with the images that were pinned since it was written."""
    try:
        pins = read_journal(run / IMAGES, ImagePin.model_validate_json)
    except InputError:
        if (run / IMAGES).exists():
            raise
        pins = []
    return _load_manifest(run / MANIFEST).with_images(pins)


def _load_manifest(path: Path) -> Manifest:
    data = parse_json(read_text(path), path)
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, newer than this scaffoldbench reads. Upgrade it.")
    return validate(Manifest, data, path)
