"""Grading predictions into a run folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.experiment.plan import Plan, versions
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import plural
from scaffoldbench.hosts.local import open_hosts
from scaffoldbench.interop.predictions import GOLD, Prediction, load_predictions
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import PATCH, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.execute import RunOutcome
from scaffoldbench.run.grading_queue import Work
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.harbor import require_patches
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.select import Selection
from scaffoldbench.task.task import Task


def grade_predictions(
    spec: str, select: Selection, sources: Sequence[str], runner: RunnerSettings, out: Path
) -> RunOutcome:
    """Grade each prediction that `out` does not hold a verdict on, for this very patch."""
    progress, cancellation = Progress(), Cancellation()
    tasks, predictions = _matched(spec, select, sources, progress.note)
    arms = {name: _arm(name) for name in dict.fromkeys(prediction.arm for prediction in predictions)}
    manifest = Manifest(
        name=out.resolve().name,
        k=max(prediction.attempt for prediction in predictions) + 1,
        arms=tuple(arms.values()),
        tasks=tuple(task.info() for task in tasks.values()),
        experiment={"tasks": spec, "select": select.model_dump(mode="json"), "predictions": list(sources)},
        runner=runner.model_dump(mode="json", exclude={"description"}),
        versions=versions(),
    )
    plan = Plan(Experiment(tasks=spec), runner, list(tasks.values()), arms=())
    with open_hosts(plan, progress.note) as hosts, RunWriter(out) as writer, cancellation.handling_signals():
        progress.note(f"Sandbox:  {hosts.description}")
        store = RunStore(writer, manifest)
        trials = [_entered(store, item, tasks[item.task_id], arms[item.arm]) for item in predictions]
        waiting = [trial for trial in trials if trial.status != "graded"]
        work = Work((tasks[trial.task_id] for trial in waiting), store, hosts, runner, cancellation, progress)
        with progress.live(len(trials), len(trials) - len(waiting), Budget(None)):
            work.do((partial(_queue, work, trial, tasks[trial.task_id]) for trial in waiting), at_once=1)
    missing = [store.latest[trial.key] for trial in waiting if not store.is_graded(trial.key)]
    if not missing:
        return RunOutcome(store.as_run(), complete=True)
    why = (
        f"{len(missing):,} of {plural(len(trials), 'prediction')} have no verdict. "
        f"{cancellation.why or missing[0].error}\nTo resume, run the same command."
    )
    return RunOutcome(store.as_run(), complete=False, why=why)


def _matched(
    spec: str, select: Selection, sources: Sequence[str], note: Callable[[str], None]
) -> tuple[dict[str, Task], list[Prediction]]:
    """The tasks that have a prediction, and those predictions, task by task."""
    tasks = load_tasks(spec, select)
    require_patches(tasks)
    position = {task.id: index for index, task in enumerate(tasks)}
    predictions = list(load_predictions(sources, tasks, note))
    matched = [prediction for prediction in predictions if prediction.task_id in position]
    is_narrowed = select != Selection() or "=" in spec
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
    is_check = name in (GOLD, "reference", "nothing")
    return ArmInfo(id=content_hash("predictions", name), label=name, model=name, measures_model=not is_check)


def _entered(store: RunStore, prediction: Prediction, task: Task, arm: ArmInfo) -> Trial:
    """The prediction's line: the standing one if its patch is the same, else a new one that displaces it."""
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
    if earlier := store.latest.get(trial.key):
        with suppress(OSError):
            if (store.writer.path / str(earlier.folder) / PATCH).read_bytes() == prediction.patch:
                return earlier
    trial = trial.model_copy(update={"folder": store.writer.new_trial_folder(trial.key)})
    store.writer.save(f"{trial.folder}/{PATCH}", prediction.patch)
    store.add(trial)
    return trial


def _queue(work: Work, trial: Trial, task: Task) -> None:
    work.cancellation.pause(0)
    work.grade_soon(trial, task)
