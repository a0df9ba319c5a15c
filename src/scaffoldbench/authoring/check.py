"""Checking that a task is sound: every time, it is resolved with its gold fix and not without it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal

from scaffoldbench.authoring.leaks import copies_of_answers
from scaffoldbench.formatting import plural, some
from scaffoldbench.grading.choose import verifier_for
from scaffoldbench.grading.command import CommandVerifier
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.grading.results import BROKEN, TestRun
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.folder import GOLD_PATCH, STATEMENT, TEST_PATCH
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.task import Task

REPEATS = 3

Soundness = Literal["sound", "flaky", "broken", "unchecked"]


@dataclass
class Check:
    """What checking one task found."""

    task: Task
    """With its test lists, if they were derived."""
    problems: list[str] = field(default_factory=list)
    """What is wrong every time."""
    flakiness: list[str] = field(default_factory=list)
    """What is wrong only sometimes."""
    notes: list[str] = field(default_factory=list)
    """What is worth knowing, but cannot change a verdict."""
    infra_error: str = ""
    flaky_tests: list[str] = field(default_factory=list)
    fails_with_fix: list[str] = field(default_factory=list)
    """The tests that fail even with the gold fix, if that leaves none for `fail_to_pass`."""
    passes_unfixed: bool = False
    """Whether the tests run well, and all that is wrong is that they need no fix."""
    derived: bool = False
    output: bytes = b""
    """Of the test run that best explains the first thing found wrong."""
    unfixed_output: bytes = b""
    """Of the tests without the fix, if the lists were derived."""

    @property
    def status(self) -> Soundness:
        if self.problems:
            return "broken"
        return "unchecked" if self.infra_error else "flaky" if self.flakiness else "sound"

    @property
    def reasons(self) -> list[str]:
        return [*self.problems, *self.flakiness, *filter(None, [self.infra_error])]


def check_task(
    task: Task,
    environment: Environment,
    *,
    repeats: int = REPEATS,
    network: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Check:
    """Run the hidden tests `repeats` times with the gold fix and without, deriving empty test lists."""
    check = Check(task, _flaws_in_files(task))
    if not check.problems:
        progress("testing with the fix and without")
        if task.lacks_test_lists:
            _derive(check, environment, repeats, network, progress)
        else:
            _verify(check, environment, repeats, network)
    if not check.problems and (copies := copies_of_answers(task, environment)):
        check.notes.append(f"Warning: an agent can read the fix or the hidden tests in {some(copies, 5)}.")
    if not task.statement.strip():
        check.problems.append(f"It has no statement. Describe the symptom, not the fix, in {STATEMENT}.")
    return check


def _flaws_in_files(task: Task) -> list[str]:
    if not task.tests.judges_patch:
        return (
            [] if task.solution else ["It has no solution/solve.sh, so nothing shows that it can be solved."]
        )
    fixed, hidden = changed_paths(task.gold_patch), changed_paths(task.test_patch)
    if not task.gold_patch.strip():
        remedy = f" Save the fix, as `git diff` prints it, in {GOLD_PATCH}." if task.folder else ""
        return [f"It has no gold fix.{remedy}"]
    if task.row:
        return []
    patches = ((GOLD_PATCH, task.gold_patch, fixed), (TEST_PATCH, task.test_patch, hidden))
    flaws = [
        f"{name} is not a patch. Save the output of `git diff --no-color` there."
        for name, patch, paths in patches
        if patch and not paths
    ]
    if both := sorted({*fixed} & {*hidden} - {*task.tests.inline}):
        flaws.append(
            f"{GOLD_PATCH} and {TEST_PATCH} both change {some(both)}. Grading drops a fix's changes to "
            "the hidden tests' files, so put those tests in a file of their own, or in Rust list the file "
            "in `tests.inline`."
        )
    return flaws


def _derive(
    check: Check, environment: Environment, repeats: int, network: bool, progress: Callable[[str], None]
) -> None:
    task = check.task
    run = partial(CommandVerifier(task).run_tests, environment=environment)
    fixed, unfixed = [run(task.gold_patch)], [run(b"")]
    if not fixed[0].fault and _always(fixed, "passed") <= _always(unfixed, "passed"):
        repeats = 1  # further runs could only take tests off the lists
    elif not fixed[0].fault and repeats > 1:
        progress(f"testing {plural(repeats - 1, 'more time')}, for flakiness")
    fixed += [run(task.gold_patch) for _ in range(repeats - 1)]
    if faulty := [outcome for outcome in fixed if outcome.fault]:
        _record_failures(check, "With the gold fix, the tests gave no result", faulty, repeats)
        return
    unfixed += [run(b"") for _ in range(repeats - 1)]
    check.unfixed_output = unfixed[0].output

    check.flaky_tests = sorted(_flaky(fixed) | _flaky(unfixed))
    dated = _named_after_today(_always(fixed, "passed"))
    passing = _always(fixed, "passed").difference(check.flaky_tests, dated)
    passed_before = _always(unfixed, "passed")
    fail_to_pass = tuple(sorted(passing - passed_before))
    _note(check, "Left out of the lists, for passing only sometimes", check.flaky_tests)
    _note(check, "Left out of the lists, for names that hold today's date", dated)
    _note(check, "Left out of the lists, for failing with the gold fix", _always(fixed, *BROKEN))
    if not fail_to_pass:
        check.output, check.fails_with_fix = fixed[0].output, sorted(_always(fixed, *BROKEN))
        check.passes_unfixed = not check.fails_with_fix
        check.problems.append(
            "No test fails without the gold fix and passes with it. See that `tests.command` runs the "
            "hidden tests, and that they import this repository's code and not an installed copy."
        )
        return
    if not passed_before:
        because = f": {unfixed[0].fault}" if unfixed[0].fault else ""
        check.notes.append(f"No test passes without the fix, so pass_to_pass is empty{because}.")

    pass_to_pass = task.pass_to_pass or tuple(sorted(passing & passed_before))
    check.task, check.derived = replace(task, fail_to_pass=fail_to_pass, pass_to_pass=pass_to_pass), True
    if task.pass_to_pass:  # the user's own list, which no run has confirmed yet
        _verify(check, environment, repeats, network)
        return
    # The runs above confirm the lists. It remains to check that the verifier accepts the fix itself.
    verdict = verifier_for(check.task, network=network).verify_gold(environment)
    if not verdict.resolved:
        _record_failures(check, "The gold fix is not resolved by the derived lists", [verdict], 1)


def _verify(check: Check, environment: Environment, repeats: int, network: bool) -> None:
    task = check.task
    verifier = verifier_for(task, network=network)
    fixed = [verifier.verify_gold(environment) for _ in range(repeats)]
    unfixed = [verifier.verify_unchanged(environment) for _ in range(repeats)]
    _record_failures(check, "The gold fix is not resolved", [v for v in fixed if not v.resolved], repeats)
    _record_failures(check, "It is resolved with no change", [v for v in unfixed if v.resolved], repeats)

    check.passes_unfixed = all(verdict.resolved for verdict in (*fixed, *unfixed))

    listed = {*task.fail_to_pass, *task.pass_to_pass}
    # A stub may end a test program, and which of its parallel tests had passed by then is chance.
    cut_short = {test for run in unfixed for test in listed if run.tests.get(test) == "missing"}
    varying = _flaky(unfixed) - (cut_short if task.carving else set())
    check.flaky_tests = sorted(listed & (_flaky(fixed) | varying))
    if check.flaky_tests:
        check.flakiness.append(f"These tests pass only sometimes: {some(check.flaky_tests, 5)}.")
    _note(check, "Skipped on this machine, even with the gold fix", listed & _always(fixed, "skipped"))
    if check.problems:
        if task.folder and listed & _always(fixed, "missing") and _always(fixed, "passed") - listed:
            check.notes.append("If tests were renamed, `tasks check --relist` derives the lists afresh.")
        return
    if not verifier.can_prove_tests_ran(environment):
        check.notes.append(
            "Warning: nothing can show that its hidden tests ran, so a patch that ends them early passes. "
            "Have the command write `{report}`, or let the tests compare with an expected value."
        )
    passed_before = _always(unfixed, "passed")
    _note(check, "In fail_to_pass, but passing with no patch", passed_before.intersection(task.fail_to_pass))
    failed_before = _always(unfixed, *BROKEN) & _always(fixed, "passed")
    _note(check, "In pass_to_pass, but failing with no patch", failed_before.intersection(task.pass_to_pass))
    if any(verdict.resolved and verdict.resolved_official is False for verdict in fixed):
        check.notes.append("The official verdict on the gold fix is unresolved; the strict one is resolved.")
    if any(verdict.resolved_official and not verdict.resolved for verdict in unfixed):
        check.notes.append("The official verdict with no patch is resolved; the strict one is unresolved.")


def stable_tests(runs: Sequence[TestRun]) -> set[str]:
    """The tests that passed in every run, and will have the same names tomorrow."""
    passed = _always(runs, "passed")
    return passed - _named_after_today(passed)


def _record_failures(check: Check, what: str, runs: Sequence[TestRun | Verdict], repeats: int) -> None:
    """Record runs that went the wrong way: as a problem if all of them did, else as flakiness."""
    if not runs:
        return
    first = runs[0]
    why = first.fault if isinstance(first, TestRun) else first.reason
    because = f": {why}." if why else "."
    if len(runs) == repeats:
        check.problems.append(what + because)
    else:
        check.flakiness.append(f"{what} in {len(runs)} of {plural(repeats, 'run')}{because}")
    check.output = check.output or first.output


def _note(check: Check, what: str, tests: Iterable[str]) -> None:
    if names := sorted(tests):
        check.notes.append(f"{what}: {some(names, 5)}.")


def _always(runs: Sequence[TestRun | Verdict], *statuses: str) -> set[str]:
    return {test for test in runs[0].tests if all(run.tests.get(test) in statuses for run in runs)}


def _named_after_today(tests: Iterable[str]) -> set[str]:
    """A test with the date among its parameters has another name tomorrow, and would fail every patch."""
    days = [datetime.now(UTC) + timedelta(days=offset) for offset in (-1, 0, 1)]  # in any time zone
    orders = (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    dates = {
        day.strftime(mark.join(order)) for day in days for order in orders for mark in ("-", "/", ".", "")
    }
    dates |= {day.strftime("%d %b %Y") for day in days}
    return {test for test in tests if any(date in test for date in dates)}


def _flaky(runs: Sequence[TestRun | Verdict]) -> set[str]:
    passed = {test for run in runs for test, status in run.tests.items() if status == "passed"}
    return passed - _always(runs, "passed")
