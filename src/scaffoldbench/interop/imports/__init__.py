"""Results from elsewhere, brought in as a run."""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.interop.imports.archives import opened
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.task.task import Task

# Outcome tables come last: that importer takes any file, and says what is wrong with it.
_IMPORTERS = ("logs", "trajectories", "outcomes")


@dataclass(frozen=True)
class ImportedTrial:
    arm: ArmInfo
    trial: Trial
    """Its `folder` and `task_hash` are filled in when it is written."""
    source: str
    """The file, and the line if there is one, for messages."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By name: `TRACE`, `PATCH`, `TEST_OUTPUT`."""


class Importer(Protocol):
    """A module of this package."""

    def recognises(self, path: Path) -> bool:
        """Whether a file or a folder that the user named is of this kind."""

    def read(self, paths: Sequence[Path], tasks: Mapping[str, Task]) -> Sequence[ImportedTrial]:
        """Every trial in all the paths of its kind. `tasks` is by id, and empty without `--tasks`."""


def import_run(paths: Sequence[Path], tasks: Sequence[Task], out: Path) -> Run:
    """Read everything first, so that bad input leaves no half-made run."""
    by_id = {task.id: task for task in tasks}
    with ExitStack() as unpacked:
        sources = [unpacked.enter_context(opened(path)) for path in dict.fromkeys(paths)]
        imported = [
            trial
            for name, group in _by_importer(sources).items()
            for trial in _importer(name).read(group, by_id)
        ]
    if not imported:
        raise InputError(f"There are no trials in {', '.join(map(str, paths))}. Check the path.")
    _refuse_repeats(imported)
    _write(imported, _manifest(imported, by_id, out), out)
    return Run.load(out)


def _importer(name: str) -> Importer:
    return cast(Importer, importlib.import_module(f"{__name__}.{name}"))


def _by_importer(paths: Sequence[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in paths:
        name = next((name for name in _IMPORTERS if _importer(name).recognises(path)), None)
        if name is None:
            raise InputError(f"{path} holds no official logs or trajectories. Name a table by its file.")
        groups.setdefault(name, []).append(path)
    return groups


def _refuse_repeats(imported: Sequence[ImportedTrial]) -> None:
    sources: dict[TrialKey, str] = {}
    for item in imported:
        trial = item.trial
        if trial.key in sources:
            raise InputError(
                f"{item.source}: attempt {trial.attempt} of `{trial.arm}` at `{trial.task_id}` is also in "
                f"{sources[trial.key]}. Remove one, or give it another attempt or arm."
            )
        sources[trial.key] = item.source


def _manifest(imported: Sequence[ImportedTrial], known: Mapping[str, Task], out: Path) -> Manifest:
    trials = [item.trial for item in imported]
    return Manifest(
        name=out.resolve().name,
        k=max(trial.attempt for trial in trials) + 1,
        arms=tuple({item.arm.id: item.arm for item in imported}.values()),
        tasks=tuple(
            known[task_id].info() if task_id in known else TaskInfo(id=task_id)
            for task_id in dict.fromkeys(trial.task_id for trial in trials)
        ),
        experiment={"imported": content_hash(*(trial.model_dump_json() for trial in trials))},
    )


def _write(imported: Sequence[ImportedTrial], manifest: Manifest, out: Path) -> None:
    hashes = {task.id: task.hash for task in manifest.tasks}
    with RunWriter(out) as writer:
        earlier = writer.earlier
        if earlier is None:
            writer.save_manifest(manifest)
        elif (earlier.manifest.experiment, earlier.manifest.tasks) != (manifest.experiment, manifest.tasks):
            raise InputError(f"{out} already holds another run. Choose another --out.")
        written = {trial.key for trial in earlier.trials} if earlier else set()
        for item in imported:
            trial = item.trial.model_copy(update={"task_hash": hashes[item.trial.task_id]})
            if trial.key in written:
                continue
            folder = writer.new_trial_folder(trial.key) if item.files else None
            for name, data in item.files.items():
                writer.save(f"{folder}/{name}", data)
            writer.append(trial.model_copy(update={"folder": folder}), sync=item is imported[-1])
