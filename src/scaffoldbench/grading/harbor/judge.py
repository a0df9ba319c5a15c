"""One run of a Harbor task's `test.sh`, in the agent's containers or in its own."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from scaffoldbench import clock
from scaffoldbench.files import read_text
from scaffoldbench.grading.apply import NOT_APPLIED, apply_patch
from scaffoldbench.grading.cause import explained
from scaffoldbench.grading.harbor.agent_sandbox import AgentSandbox
from scaffoldbench.grading.harbor.artifacts import empty_patches, restore_artifacts
from scaffoldbench.grading.harbor.deployed import SETUP_SECONDS, Deployed
from scaffoldbench.grading.harbor.repository import in_repository
from scaffoldbench.grading.harbor.rewards import (
    MAX_REWARD_BYTES,
    REWARD_FILES,
    read_rewards,
    read_test_results,
    rewards_short_of_one,
)
from scaffoldbench.grading.machine_limits import output_with_limits
from scaffoldbench.grading.mutants import Mutant, mutants_of
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.sandbox.protocol import SandboxBroken
from scaffoldbench.task.environment import ProjectEnvironment
from scaffoldbench.task.file_tree import entries
from scaffoldbench.task.harbor_tests import VERIFIER_LOGS, Verification
from scaffoldbench.task.task import Task

CRASHED = {"reward": -1}
"""What DeepSWE's verifiers write when they fail before they have a result."""

_STDOUT = f"{VERIFIER_LOGS}/test-stdout.txt"
_REMOVE_RESULTS = f'mkdir -p {VERIFIER_LOGS} && chmod a+rwx {VERIFIER_LOGS} && rm -rf "$@"'
# As in Harbor: bash runs a script whose first line names no interpreter, and its output is in a file.
_RUN = f': > {_STDOUT}; {{ "$1" > {_STDOUT} 2>&1 3<&-; cat <&3; }} 3< {_STDOUT}'


@dataclass(frozen=True)
class Judge:
    """Gives the verdict on one step."""

    task: Task
    verification: Verification
    grading_network: bool

    def in_place(self, sandbox: AgentSandbox, seconds: float, mutant: Mutant | None = None) -> Verdict:
        def run() -> Verdict:
            sandbox.clear_tests()
            sandbox.deployed.as_root(_REMOVE_RESULTS, *REWARD_FILES, _STDOUT)
            sandbox.deployed.containers.set_network(self._is_online)
            return self._run_script(sandbox.deployed, seconds, mutant)

        return self._judged(run, sandbox.progress.work)

    def apart(self, work: Submission, environment: ProjectEnvironment, seconds: float) -> Verdict:
        """In fresh containers, which get nothing of the agent's but `work`."""
        separate = self.verification.separate
        assert separate

        def run() -> Verdict:
            if work.artifacts:
                restore_artifacts(verifier, work.artifacts)
            if self.verification.applies_patch:
                repository = in_repository(verifier.sandbox)
                if not (applied := apply_patch(repository, work.patch or b"")).ok:
                    return Verdict(False, None, NOT_APPLIED, {}, applied.output, cause=Cause.PATCH_REJECTED)
            verifier.empty(VERIFIER_LOGS)
            return self._run_script(verifier, seconds)

        image = environment.sibling(separate.recipe)
        with closing(Deployed.start(separate, image, online=self._is_online)) as verifier:
            return self._judged(run, work)

    def mutants(self) -> list[Mutant]:
        """Of the tests that the script runs or, with none, of the script itself."""
        script, texts = self.verification.script.path, {}
        for entry in entries(script.parent):
            with suppress(UnicodeDecodeError):
                if not entry.link and len(entry.content) <= MAX_REWARD_BYTES and entry.name != script.name:
                    texts[f"tests/{entry.name}"] = entry.content.decode()
        return mutants_of(texts) or mutants_of({f"tests/{script.name}": read_text(script)})

    @property
    def _is_online(self) -> bool:
        return self.grading_network if self.verification.online is None else self.verification.online

    def _run_script(self, deployed: Deployed, seconds: float, mutant: Mutant | None = None) -> Verdict:
        script, containers = self.verification.script, deployed.containers
        path = deployed.install(script, {mutant.path.removeprefix("tests/"): mutant.text} if mutant else {})
        command = ["bash", "-c", _RUN, "bash", path]
        done = containers.execute(command, timeout=seconds, user=self.verification.user, env=script.env)
        if done.timed_out:
            done = containers.execute(["cat", _STDOUT], timeout=SETUP_SECONDS, user="0")
            reason = f"the verifier timed out after {seconds:g} s"
            return Verdict(False, None, reason, {}, done.output, repeatable=False, cause=Cause.TESTS_HANG)
        output = done.output
        try:
            output = output_with_limits(output, deployed.sandbox)
            rewards = read_rewards(containers)
        except (SandboxBroken, OSError, ValueError) as error:
            return no_reward(error, output)
        reason = rewards_short_of_one(rewards)
        return Verdict(not reason, None, reason, read_test_results(containers), output, rewards=rewards)

    def _judged(self, run: Callable[[], Verdict], work: Submission) -> Verdict:
        started = clock.now()
        try:
            verdict = run()
        except (SandboxBroken, OSError) as error:
            verdict = no_reward(error)
        verdict = replace(verdict, seconds=clock.now() - started)
        return verdict if verdict.resolved else self._explained(verdict, work)

    def _explained(self, verdict: Verdict, work: Submission) -> Verdict:
        if verdict.rewards == CRASHED:
            verdict = replace(verdict, cause=Cause.TESTS_DID_NOT_RUN, repeatable=False)
        elif verdict.rewards.get("apply_failed"):
            verdict = replace(verdict, reason=NOT_APPLIED, cause=Cause.PATCH_REJECTED)
        elif verdict.rewards and work.patch and (empty := self._empty_patches(work)):
            reason = f"{verdict.reason}, and {empty[0]} is empty: the changes were not committed"
            verdict = replace(verdict, reason=reason, cause=Cause.NO_PATCH)
        # With no known patch, the work may well lie outside the repository.
        verdict = explained(verdict, self.task, work.patch if self.task.gold_patch else work.patch or None)
        # A reward may depend on more than the tests that are reported.
        is_misread = verdict.rewards and verdict.cause == Cause.RESULTS_UNREADABLE
        return replace(verdict, cause=Cause.NOT_FIXED) if is_misread else verdict

    def _empty_patches(self, work: Submission) -> list[str]:
        is_written_by_hook = self.verification.separate and self.verification.hooks
        return empty_patches(work.artifacts) if is_written_by_hook and work.artifacts else []


def no_reward(error: Exception, output: bytes = b"") -> Verdict:
    reason, repeatable = f"there is no reward: {error}", isinstance(error, ValueError)
    return Verdict(False, None, reason, {}, output, repeatable, cause=Cause.TESTS_DID_NOT_RUN)
