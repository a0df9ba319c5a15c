"""The machines that sandboxes run on and model calls leave from."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from scaffoldbench.model.limiter import Limiter
from scaffoldbench.model.load import load_model
from scaffoldbench.model.protocol import Model
from scaffoldbench.run.runner import Runner
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.recipe import Recipe


class Snapshot(Environment, Protocol):
    def discard(self) -> None: ...


class Host(Protocol):
    """One machine, with its own engine and its own key."""

    limiter: Limiter
    test_runs: threading.Semaphore

    def model(self, spec: str) -> Model: ...

    def prepare(self, recipe: Recipe) -> Environment: ...

    def release(self, recipe: Recipe) -> None: ...

    def snapshot(self, sandbox: Sandbox) -> Snapshot: ...


class Hosts(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def isolated(self) -> bool: ...

    @property
    def size(self) -> int: ...

    def pick(self) -> Host:
        """Where one more task should go."""

    def close_sandboxes(self) -> None: ...


class ThisMachine:
    """A `Host`, and the `Hosts` that consist of it alone."""

    size = 1

    def __init__(self, environments: Environments, graders: int, models: Sequence[str]) -> None:
        self.limiter = Limiter()
        self.test_runs = threading.Semaphore(graders)
        self.description = environments.description
        self.isolated = environments.isolated
        self._environments = environments
        self._models = {spec: load_model(spec) for spec in models}

    def pick(self) -> Host:
        return self

    def model(self, spec: str) -> Model:
        return self._models[spec]

    def prepare(self, recipe: Recipe) -> Environment:
        return self._environments.prepare(recipe)

    def release(self, recipe: Recipe) -> None:
        self._environments.release(recipe)

    def snapshot(self, sandbox: Sandbox) -> Snapshot:
        return self._environments.snapshot(sandbox)

    def close_sandboxes(self) -> None:
        self._environments.close_sandboxes()


@contextmanager
def open_hosts(runner: Runner, models: Sequence[str], note: Callable[[str], None]) -> Iterator[Hosts]:
    """Ready to call `models`, and sure to leave no sandbox behind."""
    if runner.dask:
        from scaffoldbench.run.cluster import open_cluster

        with open_cluster(runner, runner.dask, models, note) as cluster:
            yield cluster
    else:
        with Environments.open(runner.sandbox, progress=note) as environments:
            yield ThisMachine(environments, runner.graders, models)
