"""The state that the scheduler and the grading queue share while a run is going."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from scaffoldbench.cancellation import POLL_SECONDS, Cancellation
from scaffoldbench.errors import FatalInfraError, Interrupted
from scaffoldbench.experiment.plan import TrialGroup
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.hosts.protocol import Hosts
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.progress import Progress
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.task import Task
from scaffoldbench.trial.context import PreparedTask, RunContext

Submit = Callable[[Callable[[], None]], Future[None]]


@dataclass(frozen=True)
class ActiveRun:
    """A run's folder, machines and budget, with the means to report progress and to stop."""

    store: RunStore
    hosts: Hosts
    runner: RunnerSettings
    progress: Progress
    cancellation: Cancellation
    budget: Budget
    listeners: Sequence[Callable[[Trial], None]] = ()

    @property
    def context(self) -> RunContext:
        return RunContext(self.store.writer, self.budget, self.cancellation, self.runner.check_unsolved)

    def also_telling(self, listener: Callable[[Trial], None]) -> Self:
        """The same run, with one more function that is given each finished trial."""
        return replace(self, listeners=[*self.listeners, listener])

    def on_finished(self, trial: Trial) -> None:
        for listener in self.listeners:
            listener(trial)

    def image_of(self, task: Task) -> str:
        return self.hosts.pick().prepare(task.recipe).id

    def working_on(self, group: TrialGroup) -> AbstractContextManager[None]:
        """Show the group's trials in the progress display while their agents work."""
        labels = {group.key(arm): arm.info.label for arm in group.arms}
        return self.progress.working(labels, self.store.writer)

    def record(self, trial: Trial) -> None:
        self.store.add(trial)
        self.progress.finished(trial)
        self.on_finished(trial)

    def record_image(self, prepared: PreparedTask) -> None:
        task, image = prepared.task, prepared.environment.id
        if before := self.store.pin_image(task.id, image):
            self.progress.note(f"Warning: {task.id} ran in {before} before, and now in {image}.")

    @contextmanager
    def thread_pool(self, size: int, name: str) -> Iterator[Submit]:
        """Leaving it waits until its jobs have finished or stopped. An unexpected error cancels the run."""
        futures: list[Future[None]] = []

        def submit(job: Callable[[], None]) -> Future[None]:
            futures.append(future := threads.submit(self._guarded, job))
            return future

        with ThreadPoolExecutor(size, name) as threads:
            try:
                yield submit
                self._wait_for(futures)
            except BaseException as error:
                self.cancellation.cancel(repr(error))
                self.hosts.close_sandboxes()
                raise

    def _wait_for(self, futures: Sequence[Future[None]]) -> None:
        for future in futures:
            while not wait([future], POLL_SECONDS).done:
                self.progress.notice(self.cancellation)
                if self.cancellation.cancelled.is_set():
                    self.hosts.close_sandboxes()
            future.result()

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Interrupted:
            pass  # what it paid for is recorded, and a resume does the rest
        except FatalInfraError as error:
            self.cancellation.cancel(str(error))
