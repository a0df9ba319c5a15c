"""Getting each task's environment ready ahead of its trials, and giving it up after the last."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from scaffoldbench.errors import FatalInfraError, InfraError
from scaffoldbench.grading.repository import StartingState
from scaffoldbench.run.control import Control, in_background
from scaffoldbench.run.hosts import Host, Hosts
from scaffoldbench.run.runner import Runner
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task

_TASKS_AHEAD = 2
_BUILDS_PER_HOST = 4


@dataclass
class Stage:
    """Where all of a task's trials run, so that only one machine needs its image."""

    host: Host
    environment: Environment
    starting_state: StartingState | None = None


def retry_pauses(runner: Runner) -> Iterator[float]:
    return (runner.retry_seconds * 4**retry for retry in range(runner.retries))


class Stages:
    def __init__(
        self,
        uses: Iterable[Task],
        hosts: Hosts,
        runner: Runner,
        control: Control,
        on_ready: Callable[[Task, Stage], None],
    ) -> None:
        """`uses` has a task for each time that `finish` will be called, in the order of the work."""
        tasks = list(uses)
        self._uses_left = Counter(task.id for task in tasks)
        self._tasks = list({task.id: task for task in tasks}.values())
        self._position = {task.id: index for index, task in enumerate(self._tasks)}
        self._hosts = hosts
        self._runner = runner
        self._control = control
        self._on_ready = on_ready
        self._futures: dict[str, Future[Stage]] = {}
        self._builds = threading.Semaphore(_BUILDS_PER_HOST * hosts.size)
        self._lock = threading.Lock()

    def get(self, task: Task) -> Stage:
        """Waits until it is ready. An error has been retried already, and stands for the rest of the run."""
        position = self._position[task.id]
        with self._lock:
            for coming in self._tasks[position : position + 1 + _TASKS_AHEAD * self._hosts.size]:
                if coming.id not in self._futures:
                    self._futures[coming.id] = self._prepare_soon(coming)
            future = self._futures[task.id]
        return self._control.result(future)

    def doubt(self, task: Task, stage: Stage) -> None:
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

    def _ready(self, task: Task) -> Stage | None:
        future = self._futures.get(task.id)
        return future.result() if future and future.done() and not future.exception() else None

    def _prepare_soon(self, task: Task) -> Future[Stage]:
        def with_retries() -> Stage:
            for pause in retry_pauses(self._runner):
                try:
                    return self._prepare(task)
                except FatalInfraError:
                    raise
                except InfraError:
                    self._control.pause(pause)
            return self._prepare(task)

        return in_background(with_retries)

    def _prepare(self, task: Task) -> Stage:
        with self._builds:
            self._control.pause(0)
            host = self._hosts.pick()
            stage = Stage(host, host.prepare(task.recipe))
        self._on_ready(task, stage)
        return stage
