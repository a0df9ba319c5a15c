"""The machines that sandboxes run on and model calls leave from."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from scaffoldbench.errors import InputError
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.model.load import load_model, warm_up
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.rate_limiter import RateLimiter
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.recipe import Recipe


class Host(Protocol):
    """One machine, with its own engine and its own key."""

    limiter: RateLimiter
    test_runs: threading.Semaphore

    def model(self, spec: str) -> Model: ...

    def prepare(self, recipe: Recipe) -> Environment: ...

    def release(self, recipe: Recipe) -> None: ...

    def snapshot(self, sandbox: Sandbox) -> Environment: ...


class Hosts(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def size(self) -> int: ...

    def pick(self) -> Host:
        """Where one more task should go."""

    def close_sandboxes(self) -> None: ...


class ThisMachine:
    """A `Host`, and the `Hosts` that consist of it alone."""

    size = 1

    def __init__(self, environments: Environments, graders: int, models: dict[str, Model]) -> None:
        self.limiter = RateLimiter()
        self.test_runs = threading.Semaphore(graders)
        self.description = environments.description
        self._environments = environments
        self._models = models

    def pick(self) -> Host:
        return self

    def model(self, spec: str) -> Model:
        return self._models[spec]

    def prepare(self, recipe: Recipe) -> Environment:
        return self._environments.prepare(recipe)

    def release(self, recipe: Recipe) -> None:
        self._environments.release(recipe)

    def snapshot(self, sandbox: Sandbox) -> Environment:
        return self._environments.snapshot(sandbox)

    def close_sandboxes(self) -> None:
        self._environments.close_sandboxes()


@contextmanager
def open_hosts(plan: Plan, note: Callable[[str], None]) -> Iterator[Hosts]:
    """Ready to call the plan's models, and sure to leave no sandbox behind."""
    runner = plan.runner
    if runner.dask:
        from scaffoldbench.hosts.dask.cluster import open_cluster

        with open_cluster(plan, runner.dask, note) as cluster:
            yield cluster
        return
    models = {spec: load_model(spec) for spec in plan.real_models}
    for model in models.values():
        warm_up(model)
    recipes = [task.recipe for task in plan.tasks]
    with Environments.open(runner.sandbox, progress=note, recipes=recipes) as environments:
        if plan.needs_isolation:
            require_isolation(environments, runner.sandbox)
        yield ThisMachine(environments, runner.graders, models)


def require_isolation(environments: Environments, settings: SandboxSettings) -> None:
    if not environments.isolated and not settings.allow_unisolated:
        raise InputError(
            "Nothing isolates the model's commands from the machine. Start Docker or install bubblewrap, "
            "or accept the risk with `allow_unisolated = true` under [sandbox] in a runner's file."
        )
