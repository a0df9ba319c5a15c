"""Choosing the importer for each path, and writing what they read as a run."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.interop.imports import logs, outcomes, trajectories
from scaffoldbench.interop.imports.archives import unpacked_path
from scaffoldbench.interop.imports.protocol import ImportedTrial, Importer
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.manifest import Manifest, TaskInfo
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.task.task import Task

# Outcome tables come last: that importer takes any file, and says what is wrong with it.
_IMPORTERS: tuple[Importer, ...] = (logs, trajectories, outcomes)
# Left out of the fingerprint, so that repeating an import that release 0.1.0 made is still recognised.
_ADDED_IN_FORMAT_2 = {"repriced", "ran_with", "graded_with"}


def import_run(paths: Sequence[Path], tasks: Sequence[Task], out: Path, spec: str | None = None) -> Run:
    """Read everything first, so that bad input leaves no half-made run. `spec` is what named the tasks."""
    by_id = {task.id: task for task in tasks}
    with ExitStack() as unpacked:
        sources = [unpacked.enter_context(unpacked_path(path)) for path in dict.fromkeys(paths)]
        imported = [
            trial
            for importer, group in _by_importer(sources).items()
            for trial in importer.read(group, by_id)
        ]
    if not imported:
        raise InputError(f"There are no trials in {', '.join(map(str, paths))}. Check the path.")
    _refuse_repeats(imported)
    _write(imported, _manifest(imported, spec, by_id, out), out)
    return Run.load(out)


def _by_importer(paths: Sequence[Path]) -> dict[Importer, list[Path]]:
    groups: dict[Importer, list[Path]] = {}
    for path in paths:
        importer = next((importer for importer in _IMPORTERS if importer.recognises(path)), None)
        if importer is None:
            raise InputError(f"{path} holds no official logs or trajectories. Name a table by its file.")
        groups.setdefault(importer, []).append(path)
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


def _manifest(
    imported: Sequence[ImportedTrial], spec: str | None, known: Mapping[str, Task], out: Path
) -> Manifest:
    trials = [item.trial for item in imported]
    fingerprint = content_hash(*(trial.model_dump_json(exclude=_ADDED_IN_FORMAT_2) for trial in trials))
    return Manifest(
        name=out.resolve().name,
        k=max(trial.attempt for trial in trials) + 1,
        arms=tuple({item.arm.id: item.arm for item in imported}.values()),
        tasks=tuple(
            known[task_id].info() if task_id in known else TaskInfo(id=task_id)
            for task_id in dict.fromkeys(trial.task_id for trial in trials)
        ),
        experiment={"imported": fingerprint, **({"tasks": spec} if spec else {})},
    )


def _what_was_imported(manifest: Manifest) -> object:
    return manifest.experiment.get("imported"), [(task.id, task.hash) for task in manifest.tasks]


def _write(imported: Sequence[ImportedTrial], manifest: Manifest, out: Path) -> None:
    hashes = {task.id: task.hash for task in manifest.tasks}
    with RunWriter(out) as writer:
        earlier = writer.earlier
        if earlier is None:
            writer.save_manifest(manifest)
        elif _what_was_imported(earlier.manifest) != _what_was_imported(manifest):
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
