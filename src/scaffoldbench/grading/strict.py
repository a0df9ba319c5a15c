"""The two verdicts on a patch."""

import threading
from dataclasses import dataclass, replace

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.execute import BARE_CHECKOUT, run_tests
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.grading.results import TestRun, describe, gold_may_excuse, not_passed, some, unlike_gold
from scaffoldbench.grading.swebench_log import read_log
from scaffoldbench.grading.tampering import strip_machinery, without_hidden_tests
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import SwebenchTests, Task

_SECOND_RUN = b"\n===== Graded again =====\n"
_UNTOLD = "a log alone cannot tell"
_UNTRUSTED_LOG = "the log shows a failing exit status or an error marker, though every expected test passed"

_gold_outcomes: dict[tuple[str, str, bool], TestRun] = {}
_gold_locks: dict[tuple[str, str, bool], threading.Lock] = {}


class _GoldFault(InfraError):
    """The gold fix's run showed nothing, so a patch cannot be compared with it."""


def grade(task: Task, patch: bytes, environment: Environment, *, network: bool) -> Verdict:
    """Run the hidden tests on the patch: once, unless its success could be owed to test machinery."""
    if not patch.strip():
        return Verdict(False, False if isinstance(task.tests, SwebenchTests) else None, "the patch is empty")
    judge = _Judge(task, environment, network)
    first = run_tests(task, patch, environment, network=network)
    verdict = judge.verdict(first, patch)
    stripped = strip_machinery(task, patch, first.overwritten)
    cause = ""
    needs_confirming = bool(stripped.paths)
    if not verdict.resolved and (flaw := _flaw_in_script(task, first, stripped.paths)):
        own = without_hidden_tests(task, patch)
        verdict = judge.again(verdict, own)
        cause = f"{flaw}. With that mended, {verdict.reason or 'it passes'}"
        needs_confirming &= stripped.patch != own
    # The stripped patch may hold a part of the gold fix, so it can confirm a pass but never make one.
    if verdict.resolved and needs_confirming:
        paths = some(stripped.paths)
        if not stripped.patch.strip():
            return replace(verdict, resolved=False, reason=f"the patch changes only test machinery: {paths}")
        verdict = judge.again(verdict, stripped.patch)
        if not verdict.resolved:
            cause = f"it passes only with its changes to test machinery ({paths})"
            cause += f". Without them, {verdict.reason}"
    return replace(verdict, reason=cause) if cause else verdict


def grade_unpatched(task: Task, environment: Environment, *, network: bool) -> Verdict:
    """The hidden tests on the repository as it is, which must fail if the task is sound."""
    outcome = run_tests(task, b"", environment, network=network)
    try:
        return _Judge(task, environment, network).verdict(outcome, b"")
    except _GoldFault as fault:  # to a check of the task, that is a finding
        return Verdict(False, outcome.official, str(fault), outcome.tests, outcome.output)


def grade_log(task: Task, patch: bytes | None, output: bytes) -> Verdict:
    """The verdicts on a run of the official harness. What needs another run to confirm is not resolved."""
    outcome = read_log(task, output)
    doubtful = not_passed(task, outcome)
    machinery = strip_machinery(task, patch or b"", outcome.overwritten).paths
    if outcome.fault:
        reason = outcome.fault
    elif doubtful and gold_may_excuse(task, outcome):
        reason = f"{_UNTOLD} whether the gold fix does any better: {describe(doubtful)}"
    elif doubtful or not outcome.official:
        reason = describe(doubtful) if doubtful else _UNTRUSTED_LOG
    elif patch is None:
        reason = f"{_UNTOLD} whether the patch, which is not beside it, changes test machinery"
    else:
        reason = f"{_UNTOLD} whether it passes without its changes to {some(machinery)}" if machinery else ""
    return Verdict(not reason, outcome.official, reason, outcome.tests, output)


def _flaw_in_script(task: Task, outcome: TestRun, machinery: list[str]) -> str:
    """Why a row's script may not have given the patch a fair test."""
    if not isinstance(task.tests, SwebenchTests):
        return ""
    if not outcome.hidden_tests_applied and machinery:
        return f"the hidden tests did not apply over the patch's own ({some(machinery)})"
    ran_blind = {outcome.tests.get(test) for test in task.fail_to_pass} == {"missing"}
    if ran_blind and BARE_CHECKOUT.search(task.tests.row["eval_script"]):
        return "the row's script resets the whole tree, and so undoes the image's set-up"
    return ""


@dataclass(frozen=True)
class _Judge:
    task: Task
    environment: Environment
    network: bool

    def verdict(self, outcome: TestRun, patch: bytes) -> Verdict:
        reason = outcome.fault or self._objection(outcome, patch)
        return Verdict(
            not reason, outcome.official, reason, outcome.tests, outcome.output, outcome.repeatable
        )

    def again(self, first: Verdict, patch: bytes) -> Verdict:
        """The strict verdict of a second run, beside the official verdict of the first."""
        second = self.verdict(self._run_mended(patch), patch)
        output = first.output + _SECOND_RUN + second.output
        repeatable = first.repeatable and second.repeatable
        return replace(
            second, resolved_official=first.resolved_official, output=output, repeatable=repeatable
        )

    def _objection(self, outcome: TestRun, patch: bytes) -> str:
        doubtful = not_passed(self.task, outcome)
        if doubtful and self.task.gold_patch and gold_may_excuse(self.task, outcome):
            gold = outcome if patch == self.task.gold_patch else self._gold()
            doubtful = unlike_gold(self.task, outcome, gold)
        if doubtful:
            return describe(doubtful)
        return _UNTRUSTED_LOG if outcome.official is False else ""

    def _run_mended(self, patch: bytes) -> TestRun:
        return run_tests(self.task, patch, self.environment, network=self.network, mend_script=True)

    def _gold(self) -> TestRun:
        key = (self.task.hash, self.environment.id, self.network)
        with _gold_locks.setdefault(key, threading.Lock()):
            if key not in _gold_outcomes:
                outcome = self._run_mended(self.task.gold_patch)
                if outcome.fault:
                    raise _GoldFault(
                        f"The verdict depends on the gold fix, which cannot be graded: {outcome.fault}"
                    )
                _gold_outcomes[key] = replace(outcome, output=b"")
            return _gold_outcomes[key]
