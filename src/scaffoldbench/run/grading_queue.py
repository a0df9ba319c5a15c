"""What running agents and grading predictions share: environments, graders, and a line for each outcome."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from scaffoldbench.cancellation import POLL_SECONDS, Cancellation
from scaffoldbench.errors import FatalInfraError, InfraError, Interrupted, LastingInfraError
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.hosts.local import Hosts
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.environment_pool import EnvironmentPool, PreparedTask, retry_pauses
from scaffoldbench.run.judge import Judge
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.task import Task
from scaffoldbench.trial.run import describe


class Work:
    def __init__(
        self,
        uses: Iterable[Task],
        store: RunStore,
        hosts: Hosts,
        runner: RunnerSettings,
        cancellation: Cancellation,
        progress: Progress,
        on_finished: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        """`uses` has the task of each trial that is to be recorded, in the order of the work."""
        self.store = store
        self.runner = runner
        self.cancellation = cancellation
        self.progress = progress
        self.stages = EnvironmentPool(uses, hosts, runner, cancellation, self._pin_image)
        self._hosts = hosts
        self._on_finished = on_finished
        self._judge = Judge(store.writer, runner, cancellation)
        graders = runner.graders * hosts.size
        self._graders = ThreadPoolExecutor(graders, "grader")
        # Agents may not run far ahead of grading, or images would pile up waiting for it.
        self._backlog = threading.Semaphore(runner.workers + 2 * graders)
        self._grading: list[Future[None]] = []

    def do(self, jobs: Iterable[Callable[[], None]], at_once: int) -> None:
        """Returns when the jobs, and the grading that they asked for, are over or have been stopped."""
        with ThreadPoolExecutor(at_once, "job") as threads, self._graders:
            try:
                self._wait_for([threads.submit(self._guarded, job) for job in jobs])
                self._wait_for(self._grading)
            except BaseException as error:
                self.cancellation.cancel(repr(error))
                self._hosts.close_sandboxes()
                raise

    def grade_soon(self, trial: Trial, task: Task, stage: PreparedTask | None = None) -> None:
        self._backlog.acquire()
        future = self._graders.submit(self._guarded, partial(self._grade, trial, task, stage))
        future.add_done_callback(lambda _: self._backlog.release())
        self._grading.append(future)

    def record(self, trial: Trial, task: Task) -> None:
        """The last that this process will do for the trial."""
        self.store.add(trial)
        self.progress.finished(trial)
        self._on_finished(trial)
        if self.stages.finish(task):
            self._judge.forget(task)

    def _wait_for(self, futures: list[Future[None]]) -> None:
        for future in futures:
            while not wait([future], POLL_SECONDS).done:
                self.progress.notice(self.cancellation)
                if self.cancellation.cancelled.is_set():
                    self._hosts.close_sandboxes()
            future.result()

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Interrupted:
            pass  # whatever it had paid for is on the books, and a resume does the rest
        except FatalInfraError as error:
            self.cancellation.cancel(str(error))

    def _grade(self, trial: Trial, task: Task, stage: PreparedTask | None) -> None:
        try:
            trial = self._graded_with_retries(trial, task, stage)
        except Exception as error:
            trial = trial.model_copy(update={"error": describe(error)})
            if isinstance(error, FatalInfraError):
                self.cancellation.cancel(str(error))
        self.record(trial, task)

    def _graded_with_retries(self, trial: Trial, task: Task, stage: PreparedTask | None) -> Trial:
        pauses = retry_pauses(self.runner)
        while True:
            stage = stage or self.stages.get(task)
            try:
                return self._judge.graded(trial, task, stage)
            except InfraError as error:
                if not is_transient(error) or (pause := next(pauses, None)) is None:
                    raise
                self.progress.note(f"{task.id}: {error} Grading again.")
                self.stages.doubt(task, stage)
                self.cancellation.pause(pause)
                stage = None

    def _pin_image(self, task: Task, stage: PreparedTask) -> None:
        image = stage.environment.id
        if before := self.store.pin_image(task.id, image):
            self.progress.note(f"Warning: {task.id} ran in {before} before, and now in {image}.")


def is_transient(fault: Exception | None) -> bool:
    return isinstance(fault, InfraError) and not isinstance(fault, LastingInfraError)
