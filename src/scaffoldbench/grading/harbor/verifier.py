"""The verifier of a Harbor task."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import cast

from scaffoldbench.errors import LastingInfraError, TrialEnded
from scaffoldbench.grading.base import BaseVerifier, SubmissionLost
from scaffoldbench.grading.control import Control, is_in_doubt
from scaffoldbench.grading.harbor.agent_sandbox import AgentSandbox
from scaffoldbench.grading.harbor.judge import CRASHED, Judge, no_reward
from scaffoldbench.grading.harbor.rewards import of_all_steps
from scaffoldbench.grading.mutants import Mutant, seconds_for_mutant
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.sandbox.project import NotReady
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.task.environment import Environment, ProjectEnvironment
from scaffoldbench.task.harbor_tests import HarborTests, Step
from scaffoldbench.task.task import Task

_SOLUTION_SECONDS = 3600


class HarborVerifier(BaseVerifier):
    """Resolved means a full reward. `collect` gives the verdict, unless it can wait for `verify`."""

    def __init__(self, task: Task, tests: HarborTests, *, network: bool) -> None:
        super().__init__(task)
        assert tests.steps, "an unsupported task is refused when it is loaded"
        self.tests = tests
        self._network = network
        self._last = self._judge(tests.steps[-1])
        self.control = Control(task, self._gold_as_control)

    def start(self, environment: Environment) -> AgentSandbox:
        return AgentSandbox.start(self.tests, cast(ProjectEnvironment, environment))

    def next_step(self, sandbox: AgentSandbox) -> bool:
        """Judge the step that the agent has finished. Returns whether another has begun."""
        step, verdicts = sandbox.step, sandbox.progress.verdicts
        verdicts.append(verdict := self._judge_step(sandbox))
        is_enough = all(verdict.rewards.get(name, -math.inf) >= x for name, x in step.min_rewards.items())
        if step is self.tests.steps[-1] or not (verdict.rewards and is_enough):
            return False
        try:
            sandbox.begin(self.tests.steps[len(verdicts)])
        except (NotReady, OSError, SandboxBroken) as error:
            verdicts.append(no_reward(error))
            return False
        return True

    def collect(self, sandbox: Sandbox) -> Submission:
        assert isinstance(sandbox, AgentSandbox)
        if not self.tests.judges_sandbox:
            return sandbox.take_work()
        if not self.tests.has_steps:
            verdict = self._confirmed_in_place(sandbox)
            return replace(sandbox.progress.work, verdict=verdict)
        verdict = of_all_steps(self.tests, sandbox.progress.verdicts)
        # The steps cannot be judged again, so this only asks that the known solution pass here.
        verdict = self.control.confirmed(verdict, lambda _: verdict, sandbox.environment)
        return replace(sandbox.progress.work, verdict=verdict)

    def verify(self, submission: Submission, environment: Environment) -> Verdict:
        if submission.verdict:
            return submission.verdict
        verification = self._last.verification
        lacks_artifacts = submission.patch and submission.artifacts is None and not verification.applies_patch
        if self.tests.judges_sandbox or lacks_artifacts:
            raise SubmissionLost(f"{self.task.id}: its verifier needs more than this trial's stored patch.")

        def judge(seconds: float) -> Verdict:
            seconds = max(verification.timeout, round(seconds, 1))
            return self._last.apart(submission, cast(ProjectEnvironment, environment), seconds)

        verdict = self.control.confirmed(judge(0), judge, environment)
        if verdict.rewards == CRASHED:
            last_line = verdict.output.strip()[-300:].decode(errors="replace").rpartition("\n")[2]
            raise LastingInfraError(f"{self.task.id}: the verifier crashed (reward -1). {last_line}".strip())
        return verdict

    def verify_gold(self, environment: Environment) -> Verdict:
        return self._control_run(environment, solve=True)

    def verify_unchanged(self, environment: Environment) -> Verdict:
        return self._control_run(environment, solve=False)

    def can_prove_tests_ran(self, environment: Environment) -> bool:
        if self.tests.has_steps or not self.tests.judges_sandbox:  # no mutant is tried on these
            return True
        return any(self.mutation.failed_by_gold(self._last.mutants(), partial(self._mutated, environment)))

    def _judge(self, step: Step) -> Judge:
        return Judge(self.task, step.verification, self._network)

    def _judge_step(self, sandbox: AgentSandbox) -> Verdict:
        judge, seconds = self._judge(sandbox.step), sandbox.step.verification.timeout
        try:
            work = sandbox.progress.work = sandbox.take_work()
        except TrialEnded as ended:
            return no_reward(ended)
        if not judge.verification.separate:
            return judge.in_place(sandbox, seconds)
        if sandbox.step is self.tests.steps[-1]:
            sandbox.close()
        return judge.apart(work, sandbox.environment, seconds)

    def _confirmed_in_place(self, sandbox: AgentSandbox) -> Verdict:
        judge, environment = self._last, sandbox.environment

        first = self._judge_step(sandbox)

        def again(seconds: float) -> Verdict:
            if first.rewards:  # a second run would meet what the first one left, which may be the answer
                return first
            return judge.in_place(sandbox, max(judge.verification.timeout, round(seconds, 1)))

        verdict = self.control.confirmed(first, again, environment)
        if not (verdict.resolved and self.task.solution):
            return verdict
        run = partial(judge.in_place, sandbox, seconds_for_mutant(verdict))
        return self.mutation.confirmed(verdict, judge.mutants(), run, partial(self._mutated, environment))

    def _control_run(self, environment: Environment, *, solve: bool) -> Verdict:
        with closing(self.start(environment)) as sandbox:
            return self._through_steps(sandbox, solve=solve)

    def _gold_as_control(self, environment: Environment) -> Verdict:
        """It tests the verifier, so `solve.sh` may have the network that an offline agent lacks."""
        online = self._network and all(self.tests.could_be_online)
        with closing(self.start(environment)) as sandbox:
            verdict = self._through_steps(sandbox, solve=True, online=online)
        # A leaderboard counts a task whose solution is just wrong, and leaving it out would raise the score.
        return verdict if any(map(is_in_doubt, sandbox.progress.verdicts)) else replace(verdict, cause="")

    def _mutated(self, environment: Environment, mutant: Mutant) -> Verdict:
        """As a second run, like an agent's, since a script may keep what its first run copied."""
        with closing(self.start(environment)) as sandbox:
            first = self._through_steps(sandbox, solve=True)
            second = self._last.in_place(sandbox, self._last.verification.timeout, mutant)
        return replace(second, repeatable=first.resolved and second.repeatable)

    def _through_steps(self, sandbox: AgentSandbox, *, solve: bool, online: bool = False) -> Verdict:
        output, goes_on = b"", True
        while goes_on:
            if online:
                sandbox.deployed.containers.set_network(True)
            with suppress(SandboxBroken, OSError):  # the verdict will say so
                seconds = sandbox.step.agent_timeout or _SOLUTION_SECONDS
                output += sandbox.run(sandbox.install_solution(), timeout=seconds).output if solve else b""
            goes_on = self.next_step(sandbox)
        verdict = of_all_steps(self.tests, sandbox.progress.verdicts)
        return replace(verdict, output=output + verdict.output)
