"""`import RUN RUN`: merging runs into a new one."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.experiment.arms import with_models_in_labels
from scaffoldbench.formatting import some
from scaffoldbench.interop.imports.import_run import import_run, is_run
from scaffoldbench.record.annotations import copy_annotations
from scaffoldbench.record.differences import differences
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.manifest import IMPORT_WARNINGS, ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.resume.prices import same_prices
from scaffoldbench.resume.recovery import with_recovered
from scaffoldbench.resume.resumption import Resumption
from scaffoldbench.resume.tasks import changed_keys
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.load import load_tasks


def import_paths(paths: Sequence[Path], spec: str | None, out: Path) -> Run:
    """Merge the paths that are runs. The others are imported first, as one more run."""
    runs = [with_recovered(Run.load(path)) for path in paths if is_run(path)]
    others = [path for path in paths if not is_run(path)]
    if spec and not others:
        raise InputError(
            "Runs bring their own tasks. Remove --tasks, and use `grade RUN --tasks` afterwards."
        )
    tasks = load_tasks(spec) if spec else []
    if not runs:
        return import_run(others, tasks, out, spec)
    with tempfile.TemporaryDirectory() as scratch:
        return merge_runs(
            [*runs, import_run(others, tasks, Path(scratch, "imported"), spec)] if others else runs, out
        )


def merge_runs(runs: Sequence[Run], out: Path) -> Run:
    """Copy the runs into `out`. Trials of one arm at one task become further attempts."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already. Choose another --out.")
    _refuse_unsuitable(runs)
    tasks = _merged_tasks(runs)
    arms, arm_ids = _merged_arms(runs)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # In a folder beside it, so that a merge that fails leaves nothing behind.
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
            draft = Path(scratch, "run")
            with RunWriter(draft) as writer:
                _write(runs, arm_ids, _manifest(runs, arms, tasks, out), writer)
            draft.replace(out)
    except OSError as error:
        raise InputError(f"{out} cannot be written ({error}). Choose another --out.") from error
    return Run.load(out)


def _origins(run: Run) -> tuple[str, ...]:
    return run.manifest.merged_from or (f"{run.manifest.name} of {run.manifest.created_at.isoformat()}",)


def _refuse_unsuitable(runs: Sequence[Run]) -> None:
    seen: dict[str, Path] = {}
    for run in runs:
        if run.manifest.stopped_early:
            raise InputError(
                f"{run.path} stopped early, which biases it. Finish it without [early_stop] first."
            )
        for origin in _origins(run):
            if origin in seen:
                raise InputError(
                    f"{seen[origin]} and {run.path} hold the same run, which would count twice. Drop one."
                )
            seen[origin] = run.path


def _merged_tasks(runs: Sequence[Run]) -> dict[str, TaskInfo]:
    tasks: dict[str, tuple[TaskInfo, Run]] = {}
    for run in runs:
        for task in run.manifest.tasks:
            known, source = tasks.setdefault(task.id, (task, run))
            if known.hash and task.hash and known.hash != task.hash:
                keys = [key for part in changed_keys(known, task) for key in part if key]
                raise InputError(
                    f"`{task.id}` is not the same task in {source.path} and {run.path}"
                    f"{f' ({some(keys)})' * bool(keys)}. If only its tests differ, first give both runs the "
                    "same ones with `scaffoldbench grade RUN --tasks SPEC`."
                )
            if task.hash and not known.agent_hashes:
                tasks[task.id] = task, run
    return {task_id: task for task_id, (task, _) in tasks.items()}


def _merged_arms(runs: Sequence[Run]) -> tuple[list[ArmInfo], list[dict[str, str]]]:
    """The arms, each at the price of its last run, and for each run a map from its arms' ids to theirs."""
    arms: dict[str, ArmInfo] = {}
    first_seen: dict[str, Run] = {}
    arm_ids: list[dict[str, str]] = []
    for run in runs:
        arm_ids.append({})
        for arm in run.manifest.arms:
            same = next((other for other in arms.values() if _is_same_arm(other, arm)), arm)
            hashes = {"behaviour_hash", "user_hash"} if not arm.behaviour_hash else set()
            if arm.names != same.names:
                Progress().note(
                    f"Note: `{same.label}` and `{arm.label}` are the same arm. It takes the later name."
                )
            arms[same.id] = arm.model_copy(update={"id": same.id, **same.model_dump(include=hashes)})
            arm_ids[-1][arm.id] = same.id
            first_seen.setdefault(same.id, run)
    labelled = with_models_in_labels(list(arms.values()))
    count = Counter(arm.label for arm in labelled)
    taken: Counter[str] = Counter()
    distinct = []
    for arm in labelled:
        label = (
            arm.label if count[arm.label] == 1 else f"{arm.label} ({first_seen[arm.id].path.resolve().name})"
        )
        taken[label] += 1
        distinct.append(arm.model_copy(update={"label": label + f" {taken[label]}" * (taken[label] > 1)}))
    return distinct, arm_ids


def _is_same_arm(one: ArmInfo, other: ArmInfo) -> bool:
    if one.behaviour_hash and other.behaviour_hash:
        return one.behaviour_hash == other.behaviour_hash
    if not (one.content and other.content):
        return one.id == other.id
    return not differences(one.unpriced_content, other.unpriced_content)


def _manifest(runs: Sequence[Run], arms: list[ArmInfo], tasks: dict[str, TaskInfo], out: Path) -> Manifest:
    last = runs[-1].manifest
    experiment = {key: value for run in runs for key, value in run.manifest.experiment.items()}
    experiment.pop("predictions", None)
    if IMPORT_WARNINGS in experiment:
        experiment[IMPORT_WARNINGS] = [
            each for run in runs for each in run.manifest.experiment.get(IMPORT_WARNINGS, ())
        ]
    return Manifest(
        name=out.resolve().name,
        arms=tuple(arms),
        tasks=tuple(tasks.values()),
        chosen_by_id=tuple(sorted({task_id for run in runs for task_id in run.manifest.chosen_by_id})),
        task_commits={name: commit for run in runs for name, commit in run.manifest.task_commits.items()},
        experiment=experiment,
        limits=last.limits,
        runner=last.runner,
        versions=last.versions,
        merged_from=tuple(origin for run in runs for origin in _origins(run)),
    )


def _write(
    runs: Sequence[Run], arm_ids: Sequence[dict[str, str]], manifest: Manifest, writer: RunWriter
) -> None:
    store = RunStore(writer, manifest)
    hashes = {task.id: task.hash for task in manifest.tasks}
    attempts: Counter[tuple[str, str]] = Counter()
    for run, ids in zip(runs, arm_ids, strict=True):
        keys = {}
        for trial in sorted(run.trials, key=lambda trial: trial.key):
            place = trial.task_id, ids[trial.arm_id]
            keys[trial.key] = TrialKey(trial.task_id, hashes[trial.task_id], place[1], attempts[place])
            attempts[place] += 1
        store.add(*_copied_lines(run, keys, ids, writer))
        copy_annotations(run, store.as_run(), keys)
    k = max([*attempts.values(), *(run.manifest.k for run in runs)])
    arms = {arm.id: arm for arm in manifest.arms}
    repriced = {
        ids[arm.id]: arms[ids[arm.id]]
        for run, ids in zip(runs, arm_ids, strict=True)
        for arm in run.manifest.arms
        if not same_prices(arm, arms[ids[arm.id]])
    }
    store.apply(Resumption(manifest.model_copy(update={"k": k}), repriced=list(repriced.values())))


def _copied_lines(
    run: Run, keys: dict[TrialKey, TrialKey], arm_ids: dict[str, str], writer: RunWriter
) -> list[Trial]:
    """Every line, with its folder. One that no longer counts keeps its spend, under a key that never will."""
    folders: dict[str | None, str] = {}
    lines = []
    for line in run.lines:
        key = keys.get(line.key) or TrialKey(
            line.task_id, f"superseded-{line.task_hash}", arm_ids.get(line.arm_id, line.arm_id), line.attempt
        )
        source = (run.path / (line.folder or "")).resolve()
        if (
            line.folder not in folders
            and line.folder
            and source.is_dir()
            and run.path.resolve() in source.parents
        ):
            folders[line.folder] = writer.new_trial_folder(key)
            shutil.copytree(source, writer.path / folders[line.folder], symlinks=True, dirs_exist_ok=True)
        lines.append(line.model_copy(update={**key._asdict(), "folder": folders.get(line.folder)}))
    return lines
