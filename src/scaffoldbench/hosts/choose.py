"""Opening the hosts that a runner names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scaffoldbench.experiment.plan import Plan
from scaffoldbench.hosts.local import ThisMachine, require_isolation
from scaffoldbench.hosts.protocol import Hosts
from scaffoldbench.model.load import load_model, warm_up
from scaffoldbench.task.environment import Environments


@contextmanager
def open_hosts(plan: Plan, note: Callable[[str], None]) -> Iterator[Hosts]:
    """Hosts that can call the plan's models. Leaving the context removes all their sandboxes."""
    runner = plan.runner
    if runner.dask:
        from scaffoldbench.hosts.dask.cluster import open_cluster

        with open_cluster(plan, runner.dask, note) as cluster:
            yield cluster
        return
    models = {spec: load_model(spec) for spec in plan.real_models}
    recipes = [task.recipe for task in plan.tasks]
    with Environments.open(runner.sandbox, progress=note, recipes=recipes) as environments:
        if plan.needs_isolation:
            require_isolation(environments, runner.sandbox)
        for model in models.values():  # only now, or it would hold up the start of the first sandbox
            warm_up(model)
        yield ThisMachine(environments, runner.graders, models)
