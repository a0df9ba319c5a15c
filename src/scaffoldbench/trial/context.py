"""What a trial is given: the state of its run, its prepared task, and its own parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.protocol import Agent
from scaffoldbench.agent.scaffold_agent import ScaffoldAgent
from scaffoldbench.cancellation import Cancellation
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.grading.base import BaseVerifier
from scaffoldbench.grading.harbor.agent_sandbox import AgentSandbox
from scaffoldbench.grading.harbor.verifier import HarborVerifier
from scaffoldbench.grading.protocol import Verifier
from scaffoldbench.hosts.protocol import Host
from scaffoldbench.model.budget import Budget
from scaffoldbench.model.funding import Claim
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.model.session import LiveSession
from scaffoldbench.record.folder import RunWriter
from scaffoldbench.record.model_names import REFERENCE
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.reference.outside import OutsideReference
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task
from scaffoldbench.trial.steps import NewAtEachStep, StepByStep
from scaffoldbench.trial.verdict_cache import VerdictCache


@dataclass(frozen=True)
class RunContext:
    """What all the trials of a run share."""

    writer: RunWriter
    budget: Budget
    cancellation: Cancellation
    check_unsolved: bool = True
    """The runner's setting."""


@dataclass(frozen=True, eq=False)
class PreparedTask:
    """A task with its environment built. All its trials run on one host, so only that needs the image."""

    task: Task
    host: Host
    environment: Environment
    verifier: BaseVerifier
    verdicts: VerdictCache
    sealed: Environment | None = None
    """A snapshot without the repository's later history, for agents to start from."""
    with_agents: Mapping[str, Environment] = field(default_factory=dict)
    """For each arm with an installed agent, by its id, the environment that has the agent."""

    @property
    def for_agents(self) -> Environment:
        return self.sealed or self.environment


@dataclass(frozen=True)
class TrialContext:
    """One attempt of one arm at one task. Prefix sharing wraps its agent, verifier and model."""

    run: RunContext
    prepared: PreparedTask
    arm: Arm
    attempt: int
    agent: Agent
    verifier: Verifier
    new_model: Callable[[Sandbox], Model]
    claim: Claim
    resumed_from: str | None = None
    """The folder of the try that it goes on from."""
    started_again: str = ""
    """Why it does not go on from an earlier try."""

    @classmethod
    def of(cls, run: RunContext, prepared: PreparedTask, arm: Arm, attempt: int, claim: Claim) -> Self:
        def new_model(sandbox: Sandbox) -> Model:
            if isinstance(sandbox, AgentSandbox) and sandbox.tests.has_steps and arm.model.builtin:
                return NewAtEachStep(lambda: model_for(sandbox), sandbox)
            return model_for(sandbox)

        def model_for(sandbox: Sandbox) -> Model:
            if arm.scaffold.outside and arm.model.spec == REFERENCE:
                return OutsideReference(prepared.task, sandbox)
            builtin = arm.model.builtin
            return (
                builtin(prepared.task, attempt, sandbox) if builtin else prepared.host.model(arm.model.spec)
            )

        agent = arm.agent_for(prepared.task, prepared.host.model)
        return cls(run, prepared, arm, attempt, agent, prepared.verifier, new_model, claim)

    @property
    def environment(self) -> Environment:
        return self.prepared.with_agents.get(self.arm.info.id, self.prepared.for_agents)

    @property
    def task(self) -> Task:
        return self.prepared.task

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task.id, self.task.hash, self.arm.info.id, self.attempt)

    def agent_with(self, *features: Feature) -> Agent:
        """Its agent for the whole task, with these features of the harness's if it runs on our loop."""
        agent, verifier = self.agent, self.prepared.verifier
        if isinstance(agent, ScaffoldAgent):
            agent = replace(agent, outer_features=features)
        if isinstance(verifier, HarborVerifier) and verifier.tests.has_steps:
            return StepByStep(agent, verifier, self.prepared.host)
        return agent

    def open_session(self, sandbox: Sandbox, trace: TraceWriter) -> ModelSession:
        """Starts the trial's clock."""
        model, ledger = self.new_model(sandbox), Ledger(self.arm.limits_for(self.task))
        rate_limiter, cancel = self.prepared.host.rate_limiter, self.run.cancellation.cancelled
        return LiveSession(model, ledger, trace, self.run.budget, rate_limiter, cancel, self.claim)
