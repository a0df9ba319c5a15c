"""Installing outside agents, and checking that each runs in a task's image before any arm works on it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace

from scaffoldbench.errors import FatalInfraError, LastingInfraError
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.plan import TrialGroup
from scaffoldbench.outside.program_agent import start_problem
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.agent_installer import InstallFailed
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task
from scaffoldbench.trial.context import PreparedTask

_LIST_PACKAGES = 'ls "$AGENT_PREFIX"/lib/python3*/site-packages'


class AgentSetup:
    """Knows which installed agents the trials that are still to run need, for each task."""

    def __init__(self, groups: Iterable[TrialGroup], note: Callable[[str], None]) -> None:
        self._note = note
        self._warned: set[tuple[str, str]] = set()
        self._arms: defaultdict[str, dict[str, Arm]] = defaultdict(dict)
        for group in groups:
            self._arms[group.task.id] |= {arm.info.id: arm for arm in group.arms if arm.scaffold.outside}

    def install(self, prepared: PreparedTask) -> PreparedTask:
        by_scaffold: dict[str, Environment] = {}
        with_agents = {}
        for arm_id, arm in self._arms[prepared.task.id].items():
            if arm.scaffold.outside and arm.scaffold.outside.recipe:
                name = arm.scaffold.name
                with_agents[arm_id] = by_scaffold[name] = by_scaffold.get(name) or self._checked(
                    arm, prepared
                )
        return replace(prepared, with_agents=with_agents)

    def _checked(self, arm: Arm, prepared: PreparedTask) -> Environment:
        agent, name, task = arm.scaffold.outside, arm.scaffold.name, prepared.task
        assert agent
        assert agent.recipe
        try:
            environment = prepared.host.with_agent(prepared.for_agents, agent.recipe)
        except InstallFailed as error:
            raise FatalInfraError(f"`{name}`: {error}") from error
        with closing(environment.start()) as sandbox:
            if problem := start_problem(agent.settings, sandbox):
                raise LastingInfraError(
                    f"`{name}` cannot run in the image of {task.id}, so no arm has worked on that task. "
                    f"Leave out the task or the agent, or use another image or `platform`. It says: {problem}"
                )
            self._warn_of_own_copy(name, task, sandbox)
        return environment

    def _warn_of_own_copy(self, name: str, task: Task, sandbox: Sandbox) -> None:
        """The agent's packages may include the library under test, in a release that has the fix."""
        package = re.sub(r"[-.]", "_", task.repo.rpartition("/")[2].lower())
        installed = sandbox.run(_LIST_PACKAGES, timeout=60).text.lower().split()
        if (
            any(folder.startswith(f"{package}-") for folder in installed)
            and (name, package) not in self._warned
        ):
            self._warned.add((name, package))
            self._note(
                f"Warning: `{name}` depends on {package}, so it can read a release that may have the fix."
            )
