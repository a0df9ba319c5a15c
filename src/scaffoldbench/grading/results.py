"""What one run of the hidden tests showed, and whether that is enough."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import get_args

from scaffoldbench.grading.protocol import Status
from scaffoldbench.task.task import Task

BROKEN = ("failed", "error")
_SEVERITY = get_args(Status)
_NAMED = 3


@dataclass(frozen=True)
class TestRun:
    output: bytes = b""
    tests: Mapping[str, Status] = field(default_factory=dict)
    """Every test seen, and every expected one under the id that the task gives it."""
    exit_code: int | None = None
    fault: str = ""
    """Why the run shows nothing, whatever `tests` holds."""
    repeatable: bool = True
    """False if the fault may be the machine's: a timeout, or a broken sandbox."""
    official: bool | None = None
    hidden_tests_applied: bool = True
    overwritten: frozenset[str] = frozenset()
    """Files that were put back before the tests ran, so that a patch's changes to them had no effect."""


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_SEVERITY.index, default="missing")


def not_passed(task: Task, outcome: TestRun) -> dict[str, Status]:
    """The expected tests that did not plainly pass. A task with no lists expects every test not to fail."""
    if expected := (*task.fail_to_pass, *task.pass_to_pass):
        statuses = {test: outcome.tests.get(test, "missing") for test in expected}
        return {test: status for test, status in statuses.items() if status != "passed"}
    return {test: status for test, status in outcome.tests.items() if status != "passed"}


def gold_may_excuse(task: Task, outcome: TestRun) -> bool:
    """Whether the tests that did not pass might have the same status under the gold fix."""
    doubtful = not_passed(task, outcome)
    # If a skip were excused here, a machine that skips the test would resolve the task for any patch.
    if any(doubtful.get(test) == "skipped" for test in task.fail_to_pass):
        return False
    if outcome.official is not None:
        return outcome.official
    return set(doubtful.values()) <= {"xfail", "skipped"}


def unlike_gold(task: Task, outcome: TestRun, gold: TestRun) -> dict[str, Status]:
    doubtful = not_passed(task, outcome)
    # Some parsers list only failures. Silence is then a pass only if the run as a whole went as gold's did.
    went_alike = outcome.exit_code == gold.exit_code and _broken(outcome) <= _broken(gold)
    return {
        test: status
        for test, status in doubtful.items()
        if gold.tests.get(test) != status or (status == "missing" and not went_alike)
    }


def describe(tests: Mapping[str, Status]) -> str:
    count = "1 expected test" if len(tests) == 1 else f"{len(tests)} expected tests"
    return f"{count} did not pass: {some([f'{test} ({status})' for test, status in tests.items()])}"


def some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(name[:200] for name in names[:_NAMED]) + more


def _broken(outcome: TestRun) -> set[str]:
    return {test for test, status in outcome.tests.items() if status in BROKEN}
