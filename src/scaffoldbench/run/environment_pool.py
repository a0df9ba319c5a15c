"""Getting each task's environment ready ahead of its trials, and giving it up after the last."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from scaffoldbench.cancellation import Cancellation, in_background
from scaffoldbench.errors import FatalInfraError, InfraError
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.grading.collect import StartingState
from scaffoldbench.hosts.local import Host, Hosts
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task

_TASKS_AHEAD = 2
_BUILDS_PER_HOST = 4


@dataclass
class PreparedTask:
    """Where all of a task's trials run, so that only one machine needs its image."""

    host: Host
    environment: Environment
    starting_state: StartingState | None = None


def retry_pauses(runner: RunnerSettings) -> Iterator[float]:
    return (runner.retry_seconds * 4**retry for retry in range(runner.retries))


class EnvironmentPool:
    def __init__(
        self,
        uses: Iterable[Task],
        hosts: Hosts,
        runner: RunnerSettings,
        cancellation: Cancellation,
        on_ready: Callable[[Task, PreparedTask], None],
    ) -> None:
        """`uses` has a task for each time that `finish` will be called, in the order of the work."""
        tasks = list(uses)
        self._uses_left = Counter(task.id for task in tasks)
        self._tasks = list({task.id: task for task in tasks}.values())
        self._position = {task.id: index for index, task in enumerate(self._tasks)}
        self._hosts = hosts
        self._runner = runner
        self._cancellation = cancellation
        self._on_ready = on_ready
        self._futures: dict[str, Future[PreparedTask]] = {}
        self._builds = threading.Semaphore(_BUILDS_PER_HOST * hosts.size)
        self._lock = threading.Lock()

    def get(self, task: Task) -> PreparedTask:
        """Waits until it is ready. An error has been retried already, and stands for the rest of the run."""
        position = self._position[task.id]
        with self._lock:
            for coming in self._tasks[position : position + 1 + _TASKS_AHEAD * self._hosts.size]:
                if coming.id not in self._futures:
                    self._futures[coming.id] = self._prepare_soon(coming)
            future = self._futures[task.id]
        return self._cancellation.result(future)

    def doubt(self, task: Task, stage: PreparedTask) -> None:
        """A trial failed there: its image or its host may be gone, so the next `get` prepares it afresh."""
        with self._lock:
            if self._ready(task) is stage:
                del self._futures[task.id]

    def finish(self, task: Task) -> bool:
        """One use is over. Returns whether it was the last."""
        with self._lock:
            self._uses_left[task.id] -= 1
            if self._uses_left[task.id]:
                return False
            stage = self._ready(task)
        if stage:
            with suppress(InfraError):
                stage.host.release(task.recipe)
        return True

    def _ready(self, task: Task) -> PreparedTask | None:
        future = self._futures.get(task.id)
        return future.result() if future and future.done() and not future.exception() else None

    def _prepare_soon(self, task: Task) -> Future[PreparedTask]:
        def with_retries() -> PreparedTask:
            for pause in retry_pauses(self._runner):
                try:
                    return self._prepare(task)
                except FatalInfraError:
                    raise
                except InfraError:
                    self._cancellation.pause(pause)
            return self._prepare(task)

        return in_background(with_retries)

    def _prepare(self, task: Task) -> PreparedTask:
        with self._builds:
            self._cancellation.pause(0)
            host = self._hosts.pick()
            stage = PreparedTask(host, host.prepare(task.recipe))
        self._on_ready(task, stage)
        return stage
