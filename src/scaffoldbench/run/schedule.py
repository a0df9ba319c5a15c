"""Doing a plan's missing work: agents in one pool, grading in another, and a line for every outcome."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from scaffoldbench.errors import FatalInfraError, InfraError, Interrupted
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.folder import PATCH
from scaffoldbench.record.trial import INFRA_ERROR, Trial, TrialKey
from scaffoldbench.run.arms import Arm
from scaffoldbench.run.book import Book, already_paid
from scaffoldbench.run.control import POLL_SECONDS, Control
from scaffoldbench.run.hosts import Hosts
from scaffoldbench.run.judge import Judge
from scaffoldbench.run.plan import Job, Plan
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.stages import Stage, Stages, retry_pauses
from scaffoldbench.run.trial import Played, Player, describe
from scaffoldbench.task.task import Task

# So many trials in a row that failed every retry, on so many tasks, mean an outage rather than bad luck.
_OUTAGE_TRIALS = 10
_OUTAGE_TASKS = 3


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        book: Book,
        hosts: Hosts,
        budget: Budget,
        control: Control,
        progress: Progress,
        on_finished: Callable[[Trial], None],
    ) -> None:
        self._runner = plan.runner
        self._book = book
        self._hosts = hosts
        self._control = control
        self._progress = progress
        self._on_finished = on_finished
        self._jobs = _missing_jobs(plan, book)
        uses = (job.task for job in self._jobs for _ in job.arms)
        self._stages = Stages(uses, hosts, plan.runner, control, self._pin_image)
        self._player = Player(book.writer, budget, control)
        self._judge = Judge(book.writer, plan.runner, control)
        widest = max((len(job.arms) for job in self._jobs), default=1)
        self._agents = ThreadPoolExecutor(max(1, plan.runner.workers // widest), "agent")
        self._graders = ThreadPoolExecutor(plan.runner.graders * hosts.size, "grader")
        # Agents may not run far ahead of grading, or images would pile up waiting for it.
        self._backlog = threading.Semaphore(plan.runner.workers + 2 * plan.runner.graders * hosts.size)
        self._grading: list[Future[None]] = []
        self._failed_in_a_row: list[str] = []

    def run(self) -> None:
        with self._agents, self._graders:
            try:
                self._wait_for([self._agents.submit(self._guarded, self._do, job) for job in self._jobs])
                self._wait_for(self._grading)
            except BaseException as error:
                self._control.cancel(repr(error))
                self._hosts.close_sandboxes()
                raise

    def _wait_for(self, futures: list[Future[None]]) -> None:
        for future in futures:
            while not wait([future], POLL_SECONDS).done:
                self._progress.notice(self._control)
                if self._control.cancelled.is_set():
                    self._hosts.close_sandboxes()
            future.result()

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except Interrupted:
            pass  # whatever it had paid for is on the books, and a resume does the rest
        except FatalInfraError as error:
            self._control.cancel(str(error))

    def _do(self, job: Job) -> None:
        self._control.pause(0)
        kept = {arm.info.id: trial for arm in job.arms if (trial := self._kept_patch(job.key(arm)))}
        for trial in kept.values():
            self._grade_soon(already_paid(trial), job.task, None)
        arms = tuple(arm for arm in job.arms if arm.info.id not in kept)
        pauses = retry_pauses(self._runner)
        while arms:
            pause = next(pauses, None)
            with self._progress.working(len(arms)):
                arms = self._try(replace(job, arms=arms), may_retry=pause is not None)
            if arms:
                self._control.pause(pause or 0)

    def _try(self, job: Job, *, may_retry: bool) -> tuple[Arm, ...]:
        """Run the job's agents once, and return the arms that deserve another try."""
        stage = None
        try:
            stage = self._stages.get(job.task)
            self._control.pause(0)
            outcomes = self._player.play(job, stage)
        except (Interrupted, FatalInfraError):
            raise
        except Exception as error:
            outcomes = [Played(arm, _never_started(job, arm, error), error) for arm in job.arms]
        again = []
        for played in outcomes:
            if stage and played.fault is None:
                self._failed_in_a_row.clear()
                self._grade_soon(played.trial, job.task, stage)
            elif stage and may_retry and _is_transient(played.fault):
                self._book.add(played.trial)
                self._progress.note(f"{job.task.id}: {played.trial.error} Trying again.")
                self._stages.doubt(job.task, stage)
                again.append(played.arm)
            else:
                self._record(played.trial, job.task)
                if stage:
                    self._consider_stopping(played)
        return tuple(again)

    def _consider_stopping(self, played: Played) -> None:
        if isinstance(played.fault, FatalInfraError):
            self._control.cancel(str(played.fault))
        elif isinstance(played.fault, Interrupted):
            self._control.drain(str(played.fault))
        else:
            self._failed_in_a_row.append(played.trial.task_id)
            failed = list(self._failed_in_a_row)
            if len(failed) >= _OUTAGE_TRIALS and len(set(failed)) >= _OUTAGE_TASKS:
                self._control.drain(f"{len(failed)} trials in a row failed. The last: {played.trial.error}")

    def _grade_soon(self, trial: Trial, task: Task, stage: Stage | None) -> None:
        self._backlog.acquire()
        future = self._graders.submit(self._guarded, self._grade, trial, task, stage)
        future.add_done_callback(lambda _: self._backlog.release())
        self._grading.append(future)

    def _grade(self, trial: Trial, task: Task, stage: Stage | None) -> None:
        try:
            trial = self._graded_with_retries(trial, task, stage)
        except Exception as error:
            trial = trial.model_copy(update={"error": describe(error)})
            if isinstance(error, FatalInfraError):
                self._control.cancel(str(error))
        self._record(trial, task)

    def _graded_with_retries(self, trial: Trial, task: Task, stage: Stage | None) -> Trial:
        for pause in retry_pauses(self._runner):
            stage = stage or self._stages.get(task)
            try:
                return self._judge.graded(trial, task, stage)
            except InfraError as error:
                if not _is_transient(error):
                    raise
                self._progress.note(f"{task.id}: {error} Grading again.")
                self._stages.doubt(task, stage)
                self._control.pause(pause)
                stage = None
        return self._judge.graded(trial, task, stage or self._stages.get(task))

    def _record(self, trial: Trial, task: Task) -> None:
        self._book.add(trial)
        self._progress.finished(trial)
        self._on_finished(trial)
        if self._stages.finish(task):
            self._judge.forget(task)

    def _kept_patch(self, key: TrialKey) -> Trial | None:
        trial = self._book.standing.get(key)
        has_patch = trial and trial.folder and (self._book.writer.path / trial.folder / PATCH).is_file()
        return trial if trial and has_patch and trial.awaits_grading else None

    def _pin_image(self, task: Task, stage: Stage) -> None:
        if before := self._book.pin_image(task.id, stage.environment.id):
            self._progress.note(
                f"Warning: {task.id} ran in {before} before, and now in {stage.environment.id}."
            )


def _missing_jobs(plan: Plan, book: Book) -> list[Job]:
    """Tasks that failed before go last, so that they cannot keep a resumed run from reaching the others."""
    troubled = {trial.task_id for trial in book.standing.values() if trial.status == "infra_error"}
    jobs = plan.jobs(skip={key for key in book.standing if book.is_graded(key)})
    return sorted(jobs, key=lambda job: job.task.id in troubled)


def _is_transient(fault: Exception | None) -> bool:
    return isinstance(fault, InfraError) and not isinstance(fault, FatalInfraError)


def _never_started(job: Job, arm: Arm, error: Exception) -> Trial:
    return Trial(
        **job.key(arm)._asdict(),
        arm=arm.info.label,
        status="infra_error",
        stop=INFRA_ERROR,
        error=describe(error),
        cost_usd=0.0,
        private_cost_usd=0.0,
        spent_usd=0.0,
        finished_at=time.time(),
    )
