"""Carrying out a plan in a run folder."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scaffoldbench.errors import FatalInfraError
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.report.table import plural
from scaffoldbench.run.book import Book, new_run_folder
from scaffoldbench.run.control import Control
from scaffoldbench.run.early import EarlyStopper
from scaffoldbench.run.hosts import open_hosts
from scaffoldbench.run.plan import Plan
from scaffoldbench.run.preview import outline
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.schedule import Scheduler, missing_jobs
from scaffoldbench.run.work import Work


@dataclass(frozen=True)
class Execution:
    run: Run
    complete: bool
    why: str = ""
    """What is missing and why, for the user."""


def execute(plan: Plan, out: Path | None = None, *, quiet: bool = False) -> Execution:
    """Run the trials that `out` does not hold yet. With no `out`, the run gets a new folder."""
    progress, control = Progress(quiet=quiet), Control()
    manifest, keys = plan.manifest(), plan.keys()
    stopper = EarlyStopper(plan.experiment.early_stop, manifest, control)
    for line in outline(plan):
        progress.note(line)
    with open_hosts(plan, progress.note) as hosts:
        progress.note(f"Sandbox:  {hosts.description}")
        folder = out or new_run_folder(plan.experiment.name)
        with RunWriter(folder) as writer, control.handling_signals():
            book = Book(writer, manifest)
            done = [book.standing[key] for key in keys if book.is_graded(key)]
            for trial in done:
                stopper.add(trial)
            how = f"{plural(len(done), 'trial')} done already" if done else f"to resume, add --out {folder}"
            progress.note(f"Folder:   {folder} ({how})")
            if outdated := book.outdated:
                progress.note(
                    f"Warning:  {plural(outdated, 'earlier trial')} left out: its arm or task changed"
                )
            budget = Budget(plan.experiment.max_cost_usd, book.known_spend_usd)
            jobs = missing_jobs(plan, book)
            uses = (job.task for job in jobs for _ in job.arms)
            work = Work(uses, book, hosts, plan.runner, control, progress, stopper.add)
            with progress.live(len(keys), len(done), budget):
                Scheduler(work, budget).run(jobs)
            stopped_early = stopper.outcome()
            with suppress(FatalInfraError):  # a disk that is full has been reported already
                book.recover()
                if stopped_early or (book.manifest.stopped_early and book.is_complete):
                    book.amend(stopped_early=stopped_early)
    missing = sorted(key for key in keys if not book.is_graded(key))
    if stopped_early or not missing:
        return Execution(book.as_run(), complete=True)
    why = (
        f"{len(missing):,} of {plural(len(keys), 'trial')} did not finish. "
        f"{control.why or _first_error(book, missing)}\nTo resume, run the same command with --out {folder}"
    )
    return Execution(book.as_run(), complete=False, why=why)


def _first_error(book: Book, missing: list[TrialKey]) -> str:
    return next((book.standing[key].error for key in missing if key in book.standing), "")
