"""`run`: carrying out a plan in a new or an existing run folder."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import FatalInfraError
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import plural
from scaffoldbench.hosts.choose import open_hosts
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.resume.resumption import finished_keys, resume_plan
from scaffoldbench.run.active_run import ActiveRun
from scaffoldbench.run.early_stop import EarlyStopper
from scaffoldbench.run.preview import describe_plan
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.scheduler import TaskWork, schedule
from scaffoldbench.run.store import RunStore, new_run_folder


@dataclass(frozen=True)
class RunOutcome:
    """A run as a command has left it."""

    run: Run
    complete: bool
    why: str = ""
    """What is missing and why, for the user."""


def execute(plan: Plan, out: Path | None = None, *, quiet: bool = False) -> RunOutcome:
    """Run the trials that `out` does not hold yet. With no `out`, the run gets a new folder."""
    progress, cancellation = Progress(quiet=quiet), Cancellation()
    for line in describe_plan(plan):
        progress.note(line)
    with open_hosts(plan, progress.note) as hosts:
        progress.note(f"Sandbox:  {hosts.description}")
        if plan.experiment.share_prefix and not hosts.isolated:
            # Each such sandbox has its own path, so a model that has seen one cannot go on in a snapshot.
            progress.note("Warning:  share_prefix needs Docker or bubblewrap, so each arm runs by itself.")
            plan = replace(plan, experiment=plan.experiment.model_copy(update={"share_prefix": False}))
        folder = out or new_run_folder(plan.experiment.name)
        with RunWriter(folder) as writer:
            store = RunStore(writer, plan.manifest())
            plan, resumption = resume_plan(store.as_run(), plan, lambda t: hosts.pick().prepare(t.recipe).id)
            finished = finished_keys(store.as_run(), resumption)
            store.apply(resumption)
            work, keys = _missing_work(plan, store, finished), plan.keys()
            done = [store.latest[key] for key in keys if store.is_graded(key)]
            how = f"{plural(len(done), 'trial')} done already" if done else f"to resume, add --out {folder}"
            for line in (f"Folder:   {folder} ({how})", *resumption.notes):
                progress.note(line)
            stopper = EarlyStopper(plan, cancellation, done)
            budget = Budget(plan.experiment.max_cost_usd, store.as_run().known_spend_usd)
            with cancellation.handling_signals():
                run = ActiveRun(store, hosts, plan.runner, progress, cancellation, budget, stopper.add)
                schedule(run, work, done=len(done))
                stopped_early = stopper.outcome()
                with suppress(FatalInfraError):  # a full disk has been reported already
                    store.recover()
                    if stopped_early or (store.manifest.stopped_early and store.is_complete):
                        store.amend(stopped_early=stopped_early)
    keys |= {trial.key for each in work for trial in each.to_grade}
    resume = f"run the same command with --out {folder}"
    return outcome_of(store, () if stopped_early else keys, cancellation, resume)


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
