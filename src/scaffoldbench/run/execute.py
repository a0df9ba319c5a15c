"""`run`: carrying out a plan in a new or an existing run folder."""

import shlex
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import FatalInfraError, InputError
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import plural
from scaffoldbench.hosts.choose import open_hosts
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.resume.resumption import finished_keys, resume_plan
from scaffoldbench.run.active_run import ActiveRun
from scaffoldbench.run.early_stop import EarlyStopper
from scaffoldbench.run.preview import describe_plan
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.scheduler import TaskWork, schedule
from scaffoldbench.run.store import RunStore, new_run_folder
from scaffoldbench.sandbox.open_files import require_room


@dataclass(frozen=True)
class RunOutcome:
    """A run as a command has left it."""

    run: Run
    complete: bool
    why: str = ""
    """What is missing and why, for the user."""


def execute(
    plan: Plan, out: Path | None = None, *, quiet: bool = False, part_of: Path | None = None
) -> RunOutcome:
    """Run the trials that `out` does not hold yet. With no `out`, the run gets a new folder.

    `part_of` is the folder that the user resumes it by, if that is another.
    """
    progress, cancellation = Progress(quiet=quiet), Cancellation()
    for line in describe_plan(plan):
        progress.note(line)
    require_room(min(plan.runner.workers, plan.size), plan.runner.graders)
    with open_hosts(plan, progress.note) as hosts:
        progress.note(f"Sandbox:  {hosts.description}")
        if plan.experiment.share_prefix and not hosts.isolated:
            # Each such sandbox has its own path, so a model that has seen one cannot go on in a snapshot.
            progress.note("Warning:  share_prefix needs Docker or bubblewrap, so each arm runs by itself.")
            plan = replace(plan, experiment=plan.experiment.model_copy(update={"share_prefix": False}))
        folder = out or new_run_folder(plan.experiment.name)
        to_resume = shlex.quote(str(part_of or folder))
        with RunWriter(folder) as writer:
            store = RunStore(writer, plan.manifest())
            budget = Budget(plan.experiment.max_cost_usd)
            run = ActiveRun(store, hosts, plan.runner, progress, cancellation, budget)
            plan, resumption = resume_plan(store.as_run(), plan, run.image_of)
            finished = finished_keys(store.as_run(), resumption)
            store.apply(resumption)
            budget.spent_usd = store.as_run().known_spend_usd
            budget.unconfirmed_usd = store.as_run().unconfirmed_usd
            done = len(_graded(plan, store))
            how = f"{plural(done, 'trial')} done already" if done else f"to resume, add --out {to_resume}"
            for line in (f"Folder:   {folder} ({how})", *resumption.notes):
                progress.note(line)
            work = _missing_work(plan, store, finished)
            with cancellation.handling_signals():
                needed = _do_work(run, plan, work, resumption.refusal, check_setup=not part_of)
    return outcome_of(store, needed, cancellation, f"run the same command with --out {to_resume}")


def _do_work(
    run: ActiveRun, plan: Plan, work: list[TaskWork], refusal: str, *, check_setup: bool
) -> set[TrialKey]:
    """Returns the trials that must have a verdict for the run to be complete."""
    store = run.store
    stored = {trial.key for each in work for trial in each.to_grade}
    if plan.experiment.early_stop and stored:
        # The sequential test must see every stored trial before it decides whether any agent is needed.
        schedule(run, [replace(each, to_run=()) for each in work], done=len(_graded(plan, store)))
        work = [replace(each, to_grade=()) for each in work]
        if store.manifest.stopped_early and not all(map(store.is_graded, stored)):
            return stored
    done = _graded(plan, store)
    stopper = EarlyStopper(plan, run.cancellation, done)
    if refusal and not stopper.outcome():
        raise InputError(refusal)
    schedule(run.also_telling(stopper.add), work, done=len(done), check_setup=check_setup)
    stopped_early = stopper.outcome()
    with suppress(FatalInfraError):  # a full disk has been reported already
        store.recover()
        if stopped_early or (store.manifest.stopped_early and store.is_complete):
            store.amend(stopped_early=stopped_early)
    return stored if stopped_early else stored | plan.trial_keys()


def _graded(plan: Plan, store: RunStore) -> list[Trial]:
    return [store.latest[key] for key in plan.trial_keys() if store.is_graded(key)]


def outcome_of(
    store: RunStore, keys: Collection[TrialKey], cancellation: Cancellation, resume: str
) -> RunOutcome:
    """Complete if all these trials have their verdict. `resume` says how to get those that are missing."""
    missing = sorted(key for key in keys if not store.is_graded(key))
    if not missing:
        return RunOutcome(store.as_run(), complete=True)
    cause = cancellation.why or next((store.latest[key].error for key in missing if key in store.latest), "")
    why = f"{len(missing):,} of {plural(len(keys), 'trial')} did not finish. {cause}\nTo resume, {resume}"
    return RunOutcome(store.as_run(), complete=False, why=why)


def _missing_work(plan: Plan, store: RunStore, finished: set[TrialKey]) -> list[TaskWork]:
    """Stored patches of arms outside the plan are graded too, or a corrected test would cost their scores."""
    to_grade, to_run = defaultdict(list), defaultdict(list)
    for trial in store.as_run().trials:
        if trial.awaits_grading and trial.key in finished:
            to_grade[trial.task_id].append(trial)
    for group in plan.groups(skip=finished):
        to_run[group.task.id].append(group)
    work = [TaskWork(task, to_grade[task.id], to_run[task.id]) for task in plan.tasks]
    if plan.experiment.early_stop:  # a sequential test takes the tasks in the planned order
        return work
    # Tasks that failed before go last, so that they cannot keep a resumed run from reaching the others.
    failed_before = {trial.task_id for trial in store.latest.values() if trial.status == "infra_error"}
    return sorted(work, key=lambda each: each.task.id in failed_before)
