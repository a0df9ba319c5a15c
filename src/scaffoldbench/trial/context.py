"""What a trial is given: the state of its run, its prepared task, and its own parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from scaffoldbench.agent.protocol import Agent
from scaffoldbench.cancellation import Cancellation
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.grading.protocol import Verifier
from scaffoldbench.hosts.protocol import Host
from scaffoldbench.model.budget import Budget
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.model.session import LiveSession
from scaffoldbench.record.folder import RunWriter
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task
from scaffoldbench.trial.verdict_cache import VerdictCache


@dataclass(frozen=True)
class RunContext:
    """What all the trials of a run share."""

    writer: RunWriter
    budget: Budget
    cancellation: Cancellation


@dataclass(frozen=True, eq=False)
class PreparedTask:
    """A task with its environment built. All its trials run on one host, so only that needs the image."""

    task: Task
    host: Host
    environment: Environment
    verifier: Verifier
    verdicts: VerdictCache


@dataclass(frozen=True)
class TrialContext:
    """One attempt of one arm at one task. Prefix sharing replaces the last three fields with wrappers."""

    run: RunContext
    prepared: PreparedTask
    arm: Arm
    attempt: int
    agent: Agent
    verifier: Verifier
    new_model: Callable[[Sandbox], Model]

    @classmethod
    def of(cls, run: RunContext, prepared: PreparedTask, arm: Arm, attempt: int) -> Self:
        def new_model(sandbox: Sandbox) -> Model:
            builtin = arm.model.builtin
            return (
                builtin(prepared.task, attempt, sandbox) if builtin else prepared.host.model(arm.model.spec)
            )

        return cls(run, prepared, arm, attempt, arm.agent_for(prepared.task), prepared.verifier, new_model)

    @property
    def task(self) -> Task:
        return self.prepared.task

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task.id, self.task.hash, self.arm.info.id, self.attempt)

    def open_session(self, sandbox: Sandbox, trace: TraceWriter) -> ModelSession:
        """Starts the trial's clock."""
        model, ledger = self.new_model(sandbox), Ledger(self.arm.limits_for(self.task))
        rate_limiter, cancel = self.prepared.host.rate_limiter, self.run.cancellation.cancelled
        return LiveSession(model, ledger, trace, self.run.budget, rate_limiter, cancel)
