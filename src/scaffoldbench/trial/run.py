"""The agent's half of a trial: a sandbox, the loop, and a patch on disk."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from scaffoldbench.agent.scaffold_agent import Design, solve
from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import FatalInfraError, InfraError, InputError, Interrupted, TrialEnded
from scaffoldbench.experiment.arms import Arm, TrialContext
from scaffoldbench.experiment.plan import TrialGroup
from scaffoldbench.grading import harbor
from scaffoldbench.grading.collect import collect_patch, seal
from scaffoldbench.hosts.local import Host
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.events import End, Start
from scaffoldbench.record.folder import PATCH, TRACE, RunWriter
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import INFRA_ERROR, INTERRUPTED, Trial
from scaffoldbench.run.environment_pool import PreparedTask
from scaffoldbench.run.in_place import keep_verdict
from scaffoldbench.run.store import trial_from
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.task import HarborTests, Task
from scaffoldbench.trial.prefix_sharing import Branch, Member, SharingLedger

CRASH_REPORT = "crash.txt"

Collect = Callable[[Sandbox], bytes]
Keep = Callable[[Member, str], End | None]
"""Saves in a trial's folder what the judge will need, once the agent has stopped."""


@dataclass(frozen=True)
class Played:
    arm: Arm
    trial: Trial
    fault: Exception | None = None
    """What kept the agent from finishing, where that was not its own doing."""


@dataclass(frozen=True)
class Player:
    writer: RunWriter
    budget: Budget
    cancellation: Cancellation

    def play(self, job: TrialGroup, stage: PreparedTask) -> list[Played]:
        """Run each of the job's arms. Trouble before the first model call is raised; after it, returned."""
        with ExitStack() as cleanup:
            if isinstance(tests := job.task.tests, HarborTests):
                sandbox = cleanup.enter_context(closing(harbor.start_sandbox(tests, stage.environment)))
                keep: Keep = partial(self._keep_verdict, tests, stage.host)
            else:
                # In the background, so that busy agents cannot slow a test run into a timeout.
                sandbox = cleanup.enter_context(closing(stage.environment.start(background=True)))
                keep = partial(self._keep_patch, _seal(sandbox, stage))
            choice = job.arms[0].model
            occasion = TrialContext(job.task, job.attempt, sandbox)
            model = choice.builtin(occasion) if choice.builtin else stage.host.model(choice.spec)
            branch = Branch(sandbox, model, partial(_fork, stage.host), cleanup.pop_all())
        members = [branch.join() for _ in job.arms]
        play_arm = partial(self._play_arm, job, stage.host, keep)
        if len(members) == 1:
            return [play_arm(job.arms[0], members[0])]
        with ThreadPoolExecutor(len(members)) as threads:
            return list(threads.map(play_arm, job.arms, members))

    def _play_arm(self, job: TrialGroup, host: Host, keep: Keep, arm: Arm, member: Member) -> Played:
        task, design, fault = job.task, _within_its_time(arm.design, job.task), None
        with closing(member):
            folder = self.writer.new_trial_folder(job.key(arm))
            with closing(TraceWriter(self.writer.path / folder / TRACE)) as trace:
                trace.write(Start(**job.key(arm)._asdict(), context_window=design.context_window))
                ledger = SharingLedger(
                    member, design.limits, self.budget, host.limiter, self.cancellation.cancelled
                )
                try:
                    end = solve(task.statement, design, member.model, member, ledger, trace, task.gold_patch)
                    seconds = ledger.seconds
                    end = keep(member, folder) or end
                    if end.stop != "done":
                        self.cancellation.check()  # removing its sandbox may be what stopped it
                except Exception as error:
                    seconds, fault = ledger.seconds, error
                    end = self._end_by(error, folder)
                    if not isinstance(task.tests, HarborTests):
                        with suppress(Exception):  # never graded, but it may be worth a look
                            keep(member, folder)
                # Written last: a trace that has its end also has its patch, or its verdict.
                trace.write(end.model_copy(update={"seconds": seconds}))
                return Played(arm, trial_from(trace.so_far(), arm.info.label, folder), fault)

    def _keep_patch(self, collect: Collect, member: Member, folder: str) -> End | None:
        """Save the patch. If the agent left none that can be had, say why."""
        try:
            patch, end = member.together("patch", lambda branch: collect(branch.sandbox)), None
        except TrialEnded as ended:
            patch, end = b"", End(stop=ended.stop, detail=ended.detail)
        self.writer.save(f"{folder}/{PATCH}", patch)
        return end

    def _keep_verdict(self, tests: HarborTests, host: Host, member: Member, folder: str) -> None:
        """Now or never: the state that is judged goes with the sandbox."""
        with host.test_runs:
            started = time.monotonic()
            verdict = harbor.verify(tests, member)
        self.cancellation.check()  # a verifier that was cut short must not pass for a failed one
        keep_verdict(self.writer, folder, verdict, time.monotonic() - started)

    def _end_by(self, error: Exception, folder: str) -> End:
        if isinstance(error, Interrupted):
            return End(stop=INTERRUPTED, detail=self.cancellation.why or str(error))
        if not isinstance(error, InfraError | InputError):
            report = "".join(traceback.format_exception(error)).encode(errors="replace")
            with suppress(FatalInfraError):
                self.writer.save(f"{folder}/{CRASH_REPORT}", report)
        return End(stop=INFRA_ERROR, detail=describe(error))


def describe(error: Exception) -> str:
    expected = isinstance(error, InfraError | InputError | Interrupted)
    return (str(error) if expected else f"{type(error).__name__}: {error}").encode(errors="replace").decode()


def _within_its_time(design: Design, task: Task) -> Design:
    """A Harbor task's own time limit holds too."""
    if not (isinstance(task.tests, HarborTests) and task.tests.agent_timeout):
        return design
    seconds = min(design.limits.max_seconds, task.tests.agent_timeout)
    return replace(design, limits=design.limits.model_copy(update={"max_seconds": seconds}))


def _seal(sandbox: Sandbox, stage: PreparedTask) -> Collect:
    """Returns the way to get the patch from this sandbox, or from a snapshot of it."""
    try:
        start = stage.starting_state = seal(sandbox, stage.starting_state)
    except TrialEnded as ended:  # no agent has touched it yet, so none is to blame
        raise InfraError(f"The sandbox failed before the agent started: {ended}") from ended
    return lambda worked_in: collect_patch(worked_in, start, stage.environment)


def _fork(host: Host, sandbox: Sandbox, cleanup: ExitStack) -> Sandbox:
    snapshot = host.snapshot(sandbox)
    cleanup.callback(snapshot.discard)
    return cleanup.enter_context(closing(snapshot.start(background=True)))
