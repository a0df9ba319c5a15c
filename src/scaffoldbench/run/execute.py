"""Carrying out a plan in a run folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import FatalInfraError
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import plural
from scaffoldbench.hosts.local import open_hosts
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.run.early_stop import EarlyStopper
from scaffoldbench.run.grading_queue import Work
from scaffoldbench.run.preview import outline
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.scheduler import Scheduler, missing_jobs
from scaffoldbench.run.store import RunStore, new_run_folder


@dataclass(frozen=True)
class RunOutcome:
    run: Run
    complete: bool
    why: str = ""
    """What is missing and why, for the user."""


def execute(plan: Plan, out: Path | None = None, *, quiet: bool = False) -> RunOutcome:
    """Run the trials that `out` does not hold yet. With no `out`, the run gets a new folder."""
    progress, cancellation = Progress(quiet=quiet), Cancellation()
    manifest, keys = plan.manifest(), plan.keys()
    stopper = EarlyStopper(plan.experiment.early_stop, manifest, cancellation)
    for line in outline(plan):
        progress.note(line)
    with open_hosts(plan, progress.note) as hosts:
        progress.note(f"Sandbox:  {hosts.description}")
        folder = out or new_run_folder(plan.experiment.name)
        with RunWriter(folder) as writer, cancellation.handling_signals():
            store = RunStore(writer, manifest)
            done = [store.latest[key] for key in keys if store.is_graded(key)]
            for trial in done:
                stopper.add(trial)
            how = f"{plural(len(done), 'trial')} done already" if done else f"to resume, add --out {folder}"
            progress.note(f"Folder:   {folder} ({how})")
            if outdated := store.outdated:
                progress.note(
                    f"Warning:  {plural(outdated, 'earlier trial')} left out: its arm or task changed"
                )
            budget = Budget(plan.experiment.max_cost_usd, store.known_spend_usd)
            jobs = missing_jobs(plan, store)
            uses = (job.task for job in jobs for _ in job.arms)
            work = Work(uses, store, hosts, plan.runner, cancellation, progress, stopper.add)
            with progress.live(len(keys), len(done), budget):
                Scheduler(work, budget).run(jobs)
            stopped_early = stopper.outcome()
            with suppress(FatalInfraError):  # a disk that is full has been reported already
                store.recover()
                if stopped_early or (store.manifest.stopped_early and store.is_complete):
                    store.amend(stopped_early=stopped_early)
    missing = sorted(key for key in keys if not store.is_graded(key))
    if stopped_early or not missing:
        return RunOutcome(store.as_run(), complete=True)
    why = (
        f"{len(missing):,} of {plural(len(keys), 'trial')} did not finish. "
        f"{cancellation.why or _first_error(store, missing)}\n"
        f"To resume, run the same command with --out {folder}"
    )
    return RunOutcome(store.as_run(), complete=False, why=why)


def _first_error(store: RunStore, missing: list[TrialKey]) -> str:
    return next((store.latest[key].error for key in missing if key in store.latest), "")
