"""The pool of threads that grade stored submissions and record their verdicts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from scaffoldbench.errors import FatalInfraError, InfraError
from scaffoldbench.grading.base import SubmissionLost
from scaffoldbench.grading.control import ControlFailed
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.active_run import ActiveRun, Submit
from scaffoldbench.run.environment_pool import EnvironmentPool
from scaffoldbench.run.retries import is_transient, with_retries
from scaffoldbench.run.task_results import TaskResults
from scaffoldbench.startup import preload
from scaffoldbench.task.task import Task
from scaffoldbench.trial.context import PreparedTask
from scaffoldbench.trial.result import as_infra_error, error_message
from scaffoldbench.trial.run import grade_trial


class GradingQueue:
    """Grades trials in the background, at most `graders` at once on each host."""

    def __init__(self, run: ActiveRun, environments: EnvironmentPool, submit: Submit, backlog: int) -> None:
        self._run = run
        self._environments = environments
        self.results = TaskResults(run, environments)
        self._submit = submit
        self._backlog = threading.Semaphore(backlog)

    @classmethod
    @contextmanager
    def open(cls, run: ActiveRun, environments: EnvironmentPool) -> Iterator[Self]:
        """Leaving it waits for all that was submitted."""
        graders = run.runner.graders * run.hosts.size
        with run.thread_pool(graders, "grader") as submit:
            # Agents may not run far ahead of grading, or images would pile up waiting for it.
            yield cls(run, environments, submit, backlog=run.runner.workers + 2 * graders)

    def submit(self, trial: Trial, task: Task, prepared: PreparedTask | None = None) -> None:
        """Blocks while the backlog is full. `prepared` is where the trial has just run, if it has."""
        preload("scaffoldbench.report.run_report")  # any earlier, it would delay the first agent
        self._backlog.acquire()
        future = self._submit(partial(self._grade_and_record, trial, task, prepared))
        future.add_done_callback(lambda _: self._backlog.release())

    def _grade_and_record(self, trial: Trial, task: Task, prepared: PreparedTask | None) -> None:
        run = self._run

        def attempt(may_retry: bool) -> Trial:
            nonlocal prepared
            prepared = prepared or self._environments.get(task)
            try:
                return grade_trial(trial, prepared, run.context)
            except InfraError as error:
                if not (may_retry and is_transient(error)):
                    raise
                run.progress.note(f"{task.id}: {error} Grading again.")
                self._environments.invalidate(prepared)
                prepared = None
                raise

        try:
            result = with_retries(attempt, run.runner, run.cancellation)
        except Exception as error:
            result = trial.model_copy(update={"error": error_message(error)})
            if isinstance(error, FatalInfraError):
                run.cancellation.cancel(str(error))
            elif isinstance(error, ControlFailed | SubmissionLost) and trial.status != "graded":
                result = as_infra_error(trial, error, run.store.writer.path)
        self.results.record(result, task)
