"""The strict verdict: the hidden tests pass, and not because the patch changed what runs them."""

import threading
from abc import abstractmethod
from contextlib import closing
from dataclasses import replace

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.apply import NOT_APPLIED, apply_patch, undeclared_changes
from scaffoldbench.grading.base import PatchVerifier
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.grading.results import (
    UNTRUSTED_LOG,
    TestRun,
    describe_failures,
    first_few,
    gold_may_excuse,
    not_passed,
    unlike_gold,
)
from scaffoldbench.grading.tampering import Stripped, strip_machinery, without_hidden_tests
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task

_SECOND_RUN = b"\n===== Graded again =====\n"


class _GoldFault(InfraError):
    """The gold fix's test run gave no result, so a patch cannot be compared with it."""


class StrictVerifier(PatchVerifier):
    """Runs the hidden tests on the patch in a fresh sandbox. Subclasses say how they are run."""

    has_official_verdict = False

    def __init__(self, task: Task, *, network: bool = False) -> None:
        super().__init__(task)
        self._network = network
        self._gold_runs: dict[str, TestRun] = {}
        self._gold_lock = threading.Lock()

    def verify(self, submission: Submission, environment: Environment) -> Verdict:
        """One test run is enough, unless the patch's success could be owed to test machinery."""
        patch = submission.patch or b""
        if not patch.strip():
            return Verdict(False, False if self.has_official_verdict else None, "the patch is empty")
        first = self.run_tests(patch, environment)
        verdict = self._verdict(first, patch, environment)
        stripped = strip_machinery(self.task, patch, first.overwritten)
        if not verdict.resolved and (flaw := self._flaw_in_script(first, stripped.paths)):
            tested = without_hidden_tests(self.task, patch)
            verdict = self._verify_again(verdict, tested, environment)
            verdict = replace(verdict, reason=f"{flaw}, {verdict.reason or 'the patch passes'}")
            if tested == stripped.patch:  # so that run had no changes to test machinery either
                return verdict
        return (
            self._confirm(verdict, stripped, environment) if verdict.resolved and stripped.paths else verdict
        )

    def verify_gold(self, environment: Environment) -> Verdict:
        return self.verify(Submission(self.task.gold_patch), environment)

    def verify_unchanged(self, environment: Environment) -> Verdict:
        run = self.run_tests(b"", environment)
        try:
            return self._verdict(run, b"", environment)
        except _GoldFault as fault:  # when a task is checked, that is a finding and no fault
            return Verdict(False, run.official, str(fault), run.tests, run.output)

    def run_tests(self, patch: bytes, environment: Environment, *, corrected: bool = False) -> TestRun:
        """One run of the hidden tests. `corrected` departs from the official harness where that is unfair."""
        as_official = self.has_official_verdict and not corrected
        with closing(environment.start(network=self._network)) as sandbox:
            try:
                run = self._apply_and_run(patch, sandbox, as_official)
            except SandboxBroken as error:
                run = TestRun(fault=f"the tests broke their sandbox: {error}", repeatable=False)
        return replace(run, official=bool(run.official)) if self.has_official_verdict else run

    @abstractmethod
    def _run(self, sandbox: Sandbox, as_official: bool) -> TestRun:
        """Add the hidden tests to a sandbox that has the patch, and run them."""

    def _flaw_in_script(self, run: TestRun, machinery: list[str]) -> str:
        """Why the run may have been unfair to the patch, as the start of a sentence. Empty if it was fair."""
        return ""

    def _apply_and_run(self, patch: bytes, sandbox: Sandbox, as_official: bool) -> TestRun:
        if not as_official:
            patch = without_hidden_tests(self.task, patch)
        applied = apply_patch(sandbox, patch, as_official=as_official)
        if not applied.ok:
            return TestRun(applied.output, fault=NOT_APPLIED, repeatable=not applied.timed_out)
        run = self._run(sandbox, as_official)
        if paths := undeclared_changes(patch, applied):
            return replace(
                run, fault=f"the patch changes {first_few(paths)} in a form that is no unified diff"
            )
        return run

    def _verdict(self, run: TestRun, patch: bytes, environment: Environment) -> Verdict:
        reason = run.fault or self._reason_to_fail(run, patch, environment)
        return Verdict(not reason, run.official, reason, run.tests, run.output, run.repeatable)

    def _verify_again(self, first: Verdict, patch: bytes, environment: Environment) -> Verdict:
        """The strict verdict of a second run, beside the official verdict of the first."""
        second = self._verdict(self.run_tests(patch, environment, corrected=True), patch, environment)
        return replace(
            second,
            resolved_official=first.resolved_official,
            output=first.output + _SECOND_RUN + second.output,
            repeatable=first.repeatable and second.repeatable,
        )

    def _confirm(self, passed: Verdict, stripped: Stripped, environment: Environment) -> Verdict:
        """Check that a patch which passed still does without its changes to test machinery."""
        # The stripped patch may hold a part of the gold fix, so it can confirm a pass but never make one.
        paths = first_few(stripped.paths)
        if not stripped.patch.strip():
            return replace(passed, resolved=False, reason=f"the patch changes only test machinery: {paths}")
        verdict = self._verify_again(passed, stripped.patch, environment)
        failure = (
            f"it passes only with its changes to test machinery ({paths}). Without them, {verdict.reason}"
        )
        return replace(verdict, reason=passed.reason if verdict.resolved else failure)

    def _reason_to_fail(self, run: TestRun, patch: bytes, environment: Environment) -> str:
        task = self.task
        failures = not_passed(task, run)
        if failures and task.gold_patch and gold_may_excuse(task, run):
            failures = unlike_gold(
                task, run, run if patch == task.gold_patch else self._gold_run(environment)
            )
        if failures:
            return describe_failures(failures)
        return UNTRUSTED_LOG if run.official is False else ""

    def _gold_run(self, environment: Environment) -> TestRun:
        with self._gold_lock:
            if environment.id not in self._gold_runs:
                run = self.run_tests(self.task.gold_patch, environment, corrected=True)
                if run.fault:
                    raise _GoldFault(
                        f"The verdict depends on the gold fix, which cannot be graded: {run.fault}"
                    )
                self._gold_runs[environment.id] = replace(run, output=b"")
            return self._gold_runs[environment.id]
