"""Building each task's environment ahead of its trials, and releasing it after the last."""

import threading
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from scaffoldbench.cancellation import Cancellation, in_background
from scaffoldbench.errors import InfraError, LastingInfraError
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.grading.choose import verifier_for
from scaffoldbench.hosts.protocol import Hosts
from scaffoldbench.run.retries import is_transient, with_retries
from scaffoldbench.sandbox.image_uses import ImageUse, note_use
from scaffoldbench.task.task import Task
from scaffoldbench.trial.context import PreparedTask
from scaffoldbench.trial.verdict_cache import VerdictCache

_TASKS_AHEAD = 2
_BUILDS_PER_HOST = 4


class EnvironmentPool:
    """Prepares tasks in the background, a few ahead of those in use. Thread-safe."""

    def __init__(
        self,
        uses: Sequence[tuple[Task, int]],
        with_several_agents: Container[str],
        hosts: Hosts,
        runner: RunnerSettings,
        cancellation: Cancellation,
        on_ready: Callable[[PreparedTask], None],
        install_agents: Callable[[PreparedTask], PreparedTask],
    ) -> None:
        """`uses` has the tasks in the order of the work, each with how often `release` will be called."""
        self._tasks = [task for task, _ in uses]
        self._uses_left = {task.id: count for task, count in uses}
        self._position = {task.id: index for index, task in enumerate(self._tasks)}
        self._with_several_agents = with_several_agents
        self._hosts = hosts
        self._runner = runner
        self._cancellation = cancellation
        self._on_ready = on_ready
        self._install_agents = install_agents
        self._futures: dict[str, Future[PreparedTask]] = {}
        self._builds = threading.Semaphore(_BUILDS_PER_HOST * hosts.size)
        self._lock = threading.Lock()

    def get(self, task: Task) -> PreparedTask:
        """Wait until it is ready. An error has been retried already, and is raised from then on."""
        position = self._position[task.id]
        with self._lock:
            for coming in self._tasks[position : position + 1 + _TASKS_AHEAD * self._hosts.size]:
                if coming.id not in self._futures and self._uses_left[coming.id]:
                    self._futures[coming.id] = in_background(partial(self._prepare_with_retries, coming))
            future = self._futures[task.id]
        return self._cancellation.result(future)

    def invalidate(self, prepared: PreparedTask) -> None:
        """After a fault its image or its host may be gone, so the next `get` prepares the task again."""
        with self._lock:
            if self._ready(prepared.task) is prepared:
                del self._futures[prepared.task.id]

    def is_last_use(self, task: Task) -> bool:
        return self._uses_left[task.id] == 1

    def release(self, task: Task) -> None:
        """End one use. The last one frees the task's image and its cached verdicts."""
        with self._lock:
            self._uses_left[task.id] -= 1
            if self._uses_left[task.id] or not (prepared := self._ready(task)):
                return
            del self._futures[task.id]
        with suppress(InfraError):
            if prepared.sealed:
                prepared.sealed.discard()
            prepared.host.release(*task.recipes)

    def _ready(self, task: Task) -> PreparedTask | None:
        future = self._futures.get(task.id)
        return future.result() if future and future.done() and not future.exception() else None

    def _prepare_with_retries(self, task: Task) -> PreparedTask:
        try:
            return with_retries(lambda _: self._prepare(task), self._runner, self._cancellation)
        except InfraError as error:
            if is_transient(error):  # so that whoever waits for it does not retry it again
                raise LastingInfraError(str(error)) from error
            raise

    def _prepare(self, task: Task) -> PreparedTask:
        with self._builds:
            self._cancellation.raise_if_draining()
            host = self._hosts.pick()
            # All of them now, so that no agent is paid for whose verifier cannot be built.
            environment, *others = [host.prepare(recipe) for recipe in task.recipes]
            for image in (environment, *others):
                note_use(ImageUse(image=image.id, task=task.id))
            verifier = verifier_for(task, network=self._runner.sandbox.grading_network)
            is_shared = task.id in self._with_several_agents
            sealed = verifier.prepare_starts(environment, host.snapshot) if is_shared else None
        verdicts = VerdictCache(enabled=self._runner.reuse_verdicts)
        prepared = PreparedTask(task, host, environment, verifier, verdicts, sealed)
        self._on_ready(prepared)
        return self._install_agents(prepared)
