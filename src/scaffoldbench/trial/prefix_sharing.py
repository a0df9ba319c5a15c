"""Prefix sharing: arms that differ only in compaction make their common steps once, until they diverge.

It wraps each trial's verifier, agent and session, and `run_trial` knows nothing of it.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from scaffoldbench.agent.protocol import Agent
from scaffoldbench.grading.protocol import Submission, Verdict, Verifier
from scaffoldbench.hosts.protocol import Host
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.model.session_wrapper import SessionWrapper
from scaffoldbench.record.events import Call, End, Role
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment
from scaffoldbench.trial.context import TrialContext
from scaffoldbench.trial.result import TrialOutcome
from scaffoldbench.trial.run import run_trial
from scaffoldbench.trial.shared_sandbox import Branch, SharedSandbox


def run_with_shared_prefix(trials: Sequence[TrialContext]) -> list[TrialOutcome]:
    """Run trials of one task, attempt, model and scaffold side by side, starting in one sandbox."""
    first = trials[0]
    with ExitStack() as cleanup:
        sandbox = cleanup.enter_context(closing(first.verifier.start(first.prepared.for_agents)))
        model = first.new_model(sandbox)
        branch = Branch(sandbox, model, partial(_fork, first.prepared.host), cleanup.pop_all())

    def wrapped(trial: TrialContext) -> TrialContext:
        member = branch.join()
        agent, verifier = _SharingAgent(trial.agent, member), _SharingVerifier(trial.verifier, member)
        return replace(trial, agent=agent, verifier=verifier, new_model=lambda _: model)

    with ThreadPoolExecutor(len(trials)) as threads:
        return list(threads.map(run_trial, [wrapped(trial) for trial in trials]))


@dataclass(frozen=True)
class _SharingVerifier:
    inner: Verifier
    member: SharedSandbox

    def start(self, environment: Environment) -> Sandbox:
        return self.member

    def collect(self, sandbox: Sandbox) -> Submission:
        return self.member.run_once("collect", lambda branch: self.inner.collect(branch.sandbox))

    def verify(self, submission: Submission, environment: Environment) -> Verdict:
        return self.inner.verify(submission, environment)


@dataclass(frozen=True)
class _SharingAgent:
    inner: Agent
    member: SharedSandbox

    def run(self, statement: str, sandbox: Sandbox, session: ModelSession) -> End | None:
        self.member.off_the_clock = session.off_the_clock
        return self.inner.run(statement, sandbox, SharingSession(session, self.member))


@dataclass(frozen=True)
class _Answer:
    payer: ModelSession
    calls: list[Call]
    outcome: Reply | Exception


@dataclass(frozen=True)
class SharingSession(SessionWrapper):
    """A `ModelSession` that is charged for every call as if it were alone, but pays only for its own."""

    member: SharedSandbox

    def child(self) -> "SharingSession":
        return replace(self, inner=self.inner.child())

    def ask(self, request: Request, *, role: Role | None = None, model: Model | None = None) -> Reply:
        model = model or self.model

        def call(branch: Branch) -> _Answer:
            # A scripted model remembers its position, so each branch has a copy of the arm's model.
            own_model = branch.model if model is self.model else model
            before = self.trace.events_written
            outcome: Reply | Exception
            try:
                outcome = self.inner.ask(request, role=role, model=own_model)
            except Exception as error:
                outcome = error
            return _Answer(self.inner, self.trace.so_far(before).all(Call), outcome)

        with self.off_the_clock():
            answer = self.member.run_once(("ask", model.name, role or self.trace.role, request), call)
            if answer.payer is not self.inner:
                self._record_shared(answer, request)
        if isinstance(answer.outcome, Exception):
            raise answer.outcome
        return answer.outcome

    def _record_shared(self, answer: _Answer, request: Request) -> None:
        for made in answer.calls:
            replied = made.reply is not None
            outcome = answer.outcome if replied and isinstance(answer.outcome, Reply) else made.bill
            facts = made.model_dump(include={"seconds", "error", "failure"})
            self.trace.call(made.role, made.model, request, outcome, **facts, shared=True)
            if replied:
                self.ledger.charge(made.bill)
                self.ledger.clock.count_last(made.seconds)


def _fork(host: Host, sandbox: Sandbox, cleanup: ExitStack) -> Sandbox:
    snapshot = host.snapshot(sandbox)
    cleanup.callback(snapshot.discard)
    return cleanup.enter_context(closing(snapshot.start(background=True)))
