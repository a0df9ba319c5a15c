"""Reading a Harbor task's folder as a `Task`, and refusing one that cannot be run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scaffoldbench.config import load_toml
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_text
from scaffoldbench.task.harbor.deployment import DeploymentReader
from scaffoldbench.task.harbor.known_fix import with_known_fix
from scaffoldbench.task.harbor.settings import HarborFile, unsupported_keys
from scaffoldbench.task.harbor.steps import INSTRUCTION, StepReader
from scaffoldbench.task.harbor_tests import Deployment, HarborTests, Step
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task

_DOWNLOAD = re.compile(
    r"^[^#\n]*?\b(apt(-get)? +(-\S+ +)*(install|update)|(pip3?|npm|gem|cargo) +install|uvx|uv +add"
    r"|(curl|wget)(?= .*https://))\b",
    re.MULTILINE,
)


def is_harbor_task(folder: Path) -> bool:
    return (folder / INSTRUCTION).exists() or (folder / "steps").is_dir()


def load_harbor_task(folder: Path, network: bool | None = None) -> Task:
    """`network` is what the user chose with `:network=`. It applies only to a task that allows it."""
    settings = load_toml(HarborFile, folder / "task.toml")
    environment, metadata = settings.environment, settings.metadata
    containers = DeploymentReader(folder / "environment", environment, environment.docker_image)
    readers = [StepReader(folder, settings, table, network) for table in settings.steps or (None,)]
    listed = Task(
        id=folder.resolve().name,
        statement="",
        recipe=Recipe(),
        tests=HarborTests(Deployment(Recipe()), ()),
        unsupported=tuple(dict.fromkeys(_unsupported(folder, settings, containers, readers))),
        repo=re.sub(r"^\w+://[^/]+/|\.git$", "", str(metadata.get("repository_url", ""))),
        category=str(metadata.get("category", "")),
        difficulty=str(metadata.get("difficulty", "")),
        folder=folder,
    )
    if listed.unsupported:
        return listed
    tests = _tests(settings, containers, readers, network)
    steps, timeouts = tests.steps, [step.agent_timeout or 0 for step in tests.steps]
    allowed = (step for step, r in zip(steps, readers, strict=True) if r.verifier_may_be_online)
    task = replace(
        listed,
        statement="\n\n".join(step.statement for step in steps),
        recipe=tests.deployment.recipe,
        tests=tests,
        solution=steps[-1].solution if all(step.solution for step in steps) else None,
        agent_timeout=sum(timeouts) if all(timeouts) else None,
        network=any(step.online for step in steps),
        unsupported=tuple(_downloads(allowed))[:1] if network is None else (),
    )
    return with_known_fix(task)


def _tests(
    settings: HarborFile, containers: DeploymentReader, readers: Sequence[StepReader], network: bool | None
) -> HarborTests:
    online = settings.environment.mode == "public" and bool(network)
    deployment = containers.read(user=readers[0].agent_user, online=online)
    steps, strategy = {r: r.read(deployment) for r in readers}, settings.multi_step_reward_strategy
    for_agent = [containers.content(deployment), *(r.agent_content(step) for r, step in steps.items())]
    for_grading = [reader.grading_content(step) for reader, step in steps.items()]
    return HarborTests(
        deployment,
        tuple(steps.values()),
        strategy,
        agent_extras=for_agent if any(for_agent) else None,
        grading_extras=[strategy, for_grading] if any(for_grading) else None,
        could_be_online=tuple(network is None and reader.agent_may_be_online for reader in readers),
        timeout=sum(step.verification.timeout for step in steps.values()),
    )


def _unsupported(
    folder: Path, settings: HarborFile, containers: DeploymentReader, readers: Sequence[StepReader]
) -> Iterator[str]:
    yield from unsupported_keys(settings)
    yield from containers.unsupported()
    yield from (found for reader in readers for found in reader.unsupported())
    if any((each / "trajectory.json").exists() for each in (folder, *(r.folder for r in readers))):
        yield "trajectory.json"
    if len({reader.agent_user for reader in readers}) > 1:
        yield "an `agent.user` that differs between steps"


def _downloads(steps: Iterable[Step]) -> Iterator[str]:
    """A verifier that downloads would fail every trial offline, so the user must choose."""
    for verification in (step.verification for step in steps):
        if verification.online is False and (found := _DOWNLOAD.search(read_text(verification.script.path))):
            yield (
                f"downloading in tests/test.sh (`{found[1]}`) unless `:network=true` follows the suite's "
                "name, which gives the agent the network too (`:network=false` runs it offline)"
            )


def refuse_unsupported(tasks: Sequence[Task]) -> None:
    lines = [
        f"{task.folder}: not supported: {'; '.join(task.unsupported)}." for task in tasks if task.unsupported
    ]
    if lines:
        more = [f"And {len(lines) - 20} more."] if len(lines) > 20 else []
        advice = "Leave such tasks out with `:exclude=A,B` after the suite's name, or with --exclude-from."
        raise InputError("\n".join([*lines[:20], *more, advice]))


def require_patches(tasks: Iterable[Task]) -> None:
    """Refuse Harbor tasks, in the commands that need a patch."""
    for task in tasks:
        if not task.tests.judges_patch:
            raise InputError(
                f"{task.folder} is a Harbor task, whose verifier needs more than a patch. "
                "Use `scaffoldbench run`, or leave it out."
            )
