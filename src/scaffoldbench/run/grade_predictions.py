"""`grade --predictions`: grading patches that were made elsewhere, into a run folder."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.chosen import chosen_by_id
from scaffoldbench.experiment.plan import versions
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import plural
from scaffoldbench.interop.predictions import Prediction, load_predictions
from scaffoldbench.record.folder import MANIFEST, PATCH, Run, recorded_commits
from scaffoldbench.record.manifest import ArmInfo, Manifest
from scaffoldbench.record.model_names import is_builtin
from scaffoldbench.record.trial import Trial
from scaffoldbench.resume.resumption import merged_manifest, resume_tasks
from scaffoldbench.resume.tasks import task_changes
from scaffoldbench.run.execute import RunOutcome, outcome_of
from scaffoldbench.run.grade_run import grading_run, work_for
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.scheduler import schedule
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.git_suite import at_commit, commits_of
from scaffoldbench.task.harbor.load import require_patches
from scaffoldbench.task.load import load_tasks, split_spec
from scaffoldbench.task.select import Selection
from scaffoldbench.task.task import Task


def grade_predictions(
    spec: str, select: Selection, sources: Sequence[str], runner: RunnerSettings, out: Path
) -> RunOutcome:
    """Grade each prediction, unless `out` already holds a verdict on that very patch."""
    if (out / MANIFEST).exists():
        _require_predictions(Run.load(out))
    progress = Progress()
    commits = commits_of(spec, recorded_commits(out))
    tasks, predictions = _matched(at_commit(spec, commits), select, sources, progress.note)
    arms = {name: _arm(name) for name in dict.fromkeys(prediction.arm for prediction in predictions)}
    manifest = Manifest(
        name=out.resolve().name,
        k=max(prediction.attempt for prediction in predictions) + 1,
        arms=tuple(arms.values()),
        tasks=tuple(task.info() for task in tasks.values()),
        chosen_by_id=chosen_by_id(spec, select, tasks),
        task_commits=commits,
        experiment={"tasks": spec, "select": select.model_dump(mode="json"), "predictions": list(sources)},
        runner=runner.model_dump(mode="json", exclude={"description"}),
        versions=versions(),
    )
    with grading_run(list(tasks.values()), runner, out, manifest, progress) as run:
        store = run.store
        changes = task_changes(store.as_run(), tasks.values())
        resumption = resume_tasks(store.as_run(), merged_manifest(store.manifest, manifest), changes)
        store.apply(resumption)
        for line in resumption.notes:
            progress.note(line)
        keys = {_add(store, item, tasks[item.task_id], arms[item.arm]).key for item in predictions}
        waiting = [t for t in store.as_run().trials if t.awaits_grading and t.task_id in tasks]
        keys |= {trial.key for trial in waiting}
        schedule(run, work_for(tasks.values(), waiting), done=len(keys) - len(waiting))
    return outcome_of(store, keys, run.cancellation, "run the same command.")


def _require_predictions(earlier: Run) -> None:
    if "predictions" not in earlier.manifest.experiment:
        raise InputError(
            f"{earlier.path} holds another run, whose record this would overwrite. Choose another --out, or "
            f"grade that run's own patches with: scaffoldbench grade {shlex.quote(str(earlier.path))}"
        )


def _matched(
    spec: str, select: Selection, sources: Sequence[str], note: Callable[[str], None]
) -> tuple[dict[str, Task], list[Prediction]]:
    """The tasks that have a prediction, and those predictions, task by task."""
    tasks = load_tasks(spec, select)
    require_patches(tasks)
    position = {task.id: index for index, task in enumerate(tasks)}
    predictions = list(load_predictions(sources, tasks, note))
    matched = [prediction for prediction in predictions if prediction.task_id in position]
    is_narrowed = select != Selection() or bool(split_spec(spec).parameters)
    if not matched or (len(matched) < len(predictions) and not is_narrowed):
        stray = next(prediction for prediction in predictions if prediction.task_id not in position)
        raise InputError(
            f"{stray.place}: `{stray.task_id}` is not among the tasks of {spec}. "
            f"{suggest(stray.task_id, position)} To grade only some predictions, select tasks, as with --ids."
        )
    predicted = {prediction.task_id for prediction in matched}
    if left_out := len(tasks) - len(predicted):
        note(f"Warning: the score leaves out {plural(left_out, 'task')} with no prediction.")
    matched.sort(key=lambda prediction: position[prediction.task_id])
    return {task.id: task for task in tasks if task.id in predicted}, matched


def _arm(name: str) -> ArmInfo:
    return ArmInfo(
        id=content_hash("predictions", name), label=name, model=name, measures_model=not is_builtin(name)
    )


def _add(store: RunStore, prediction: Prediction, task: Task, arm: ArmInfo) -> Trial:
    """Reuse the stored trial if the patch is unchanged; otherwise add an ungraded one."""
    trial = Trial(
        task_id=task.id,
        task_hash=task.hash,
        arm=arm.label,
        arm_id=arm.id,
        attempt=prediction.attempt,
        status="ungraded",
        stop="imported",
        spent_usd=0.0,
    )
    earlier = store.latest.get(trial.key)
    if earlier and (path := earlier.file(store.writer.path, PATCH)) and path.read_bytes() == prediction.patch:
        return earlier
    trial = trial.model_copy(update={"folder": store.writer.new_trial_folder(trial.key)})
    store.writer.save(f"{trial.folder}/{PATCH}", prediction.patch)
    store.add(trial)
    return trial
