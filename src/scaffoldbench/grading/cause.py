"""Working out why a patch failed, from its tests' results and output."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from scaffoldbench.grading.log_errors import Log, LoggedError
from scaffoldbench.grading.machine_limits import limit_met
from scaffoldbench.grading.protocol import Status, Verdict
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.task.patches import added_lines, changed_paths, removed_lines
from scaffoldbench.task.task import Task

_SOME_PASSED = re.compile(r"\b[1-9]\d* (passed|passing)\b")
_NO_RUNNER = re.compile(r"(\w+): (?:command )?not found$|^\S+: No module named (\w+)")
_MISSING_NAME = re.compile(
    r"(?:import name|module named|find module|undefined:|undefined reference to|export named"
    r"|cannot find \w+|unresolved import|declaration of function) ['`\"‘]?([\w./:@-]+)"  # noqa: RUF001
)
_NOT_IN_THE_LOG = (
    Cause.NO_PATCH,
    Cause.TESTS_HANG,
    Cause.TAMPERED,
    Cause.UNDECIDED,
    Cause.RESULTS_UNREADABLE,
)
_TESTS_TO_LOOK_UP = 3
_MIN_QUOTED_CHARACTERS = 6


def explained(verdict: Verdict, task: Task | None, patch: bytes | None) -> Verdict:
    """A failing verdict with its cause and its first error, unless it has them."""
    if verdict.resolved or (verdict.cause and verdict.first_error):
        return verdict
    log = Log(verdict.output)
    expected = (*task.fail_to_pass, *task.pass_to_pass) if task else ()
    failed = [test for test in expected or verdict.tests if verdict.tests.get(test) != "passed"]
    if not verdict.cause and (limit := limit_met(verdict.output, verdict.reason)) and limit.is_resource:
        verdict = replace(verdict, cause=Cause.RESOURCE_LIMIT)
    if not verdict.cause and (error := _build_error(log, patch or b"")):
        return replace(verdict, cause=Cause.DOES_NOT_BUILD, first_error=_with_place(error))
    cause = verdict.cause or _cause(verdict, log, task, patch)
    first_error = "" if cause in _NOT_IN_THE_LOG else log.first_error(failed[:_TESTS_TO_LOOK_UP])
    return replace(verdict, cause=cause, first_error=first_error)


def _cause(verdict: Verdict, log: Log, task: Task | None, patch: bytes | None) -> Cause:
    if patch is not None and not patch.strip():
        return Cause.NO_PATCH
    if any(_tests_want_the_fix(error, task) for error in log.errors):
        return Cause.NOT_FIXED
    if not verdict.tests:  # an exit status or a reward is all that there is
        absent = (_NO_RUNNER.search(error.message) for error in log.errors)
        runners = {found[1] or found[2] for found in absent if found} - _words(added_lines(patch or b""))
        return Cause.TESTS_DID_NOT_RUN if runners else Cause.NOT_FIXED
    return _cause_by_results(verdict.tests, log, task)


def _cause_by_results(tests: Mapping[str, Status], log: Log, task: Task | None) -> Cause:
    targets = _statuses(tests, task.fail_to_pass if task else ())
    expected = targets | _statuses(tests, task.pass_to_pass if task else ()) or set(tests.values())
    if targets and targets <= {"passed", "xfail"} and expected != targets:
        return Cause.BROKE_TESTS
    if task and expected == {"missing"} and "passed" not in tests.values():
        if _SOME_PASSED.search(log.text):
            return Cause.RESULTS_UNREADABLE
        return Cause.TESTS_DID_NOT_RUN
    if expected == {"passed"}:  # yet the run failed, so its results were forged or its runner crashed
        return Cause.RESULTS_UNREADABLE
    return Cause.NOT_FIXED if task else Cause.TESTS_FAILED


def _statuses(tests: Mapping[str, Status], names: Sequence[str]) -> set[Status]:
    return {tests.get(name, "missing") for name in names}


def _build_error(log: Log, patch: bytes) -> LoggedError | None:
    """The first syntax, import or compile error that the patch brought."""
    changed = changed_paths(patch)
    new_lines = added_lines(patch)
    added = {line.strip() for line in new_lines if len(line.strip()) >= _MIN_QUOTED_CHARACTERS}
    lost = _words(removed_lines(patch)) - _words(new_lines)

    def is_brought(error: LoggedError) -> bool:
        patched = [any(_is_same_file(file, path) for path in changed) for file in error.files]
        name = _missing_name(error)
        if error.is_from_loading and name in lost:
            return True
        if "undefined reference" in error.message:
            return name in _words(added)
        if error.is_from_compiler:
            return bool(changed) and (patched[-1] or not is_test(error.files[-1]))
        if re.search("(Syntax|Indentation|Tab)Error", error.message):
            return patched[-1:] == [True] and '"<' not in "".join(error.context[-4:])
        # Anything else counts if it arose on import, by way of a line of the patch's.
        lines = [line.removeprefix("> ").strip() for line in error.context]
        is_on_import = error.is_from_loading or _is_raised_on_import(lines)
        return is_on_import and (
            (any(patched) and not added.isdisjoint(lines)) or _is_added(name, error, added)
        )

    return next(filter(is_brought, log.errors), None)


def _is_raised_on_import(lines: Sequence[str]) -> bool:
    """A script's own frame is a `<module>` too, so one of them must be at an import."""
    return any(
        frame.endswith("in <module>") and re.match(r"(from|import) ", code) for frame, code in pairwise(lines)
    ) and not any(re.search(r" in test\w*$", line) for line in lines)


def _is_added(name: str, error: LoggedError, added: set[str]) -> bool:
    imports = (line for line in added if re.search(r"\b(import|require)\b", line))
    return bool(name) and not any(map(is_test, error.files[-1:])) and name in _words(imports)


def _tests_want_the_fix(error: LoggedError, task: Task | None) -> bool:
    """Whether the hidden tests cannot be loaded because they use something that a fix must add."""
    if not error.is_from_loading:
        return False
    if error.is_from_compiler or re.search("import name|export named", error.message):
        return not error.files or is_test(error.files[-1]) or "import name" not in error.message
    gold = task.gold_patch if task else b""
    return _missing_name(error) in _words([*added_lines(gold), *changed_paths(gold)])


def _missing_name(error: LoggedError) -> str:
    found = _MISSING_NAME.search(error.message)
    words = re.findall(r"\w+", re.sub(r"\.[cm]?js$", "", found[1])) if found else []
    return words[-1] if words else ""


def _words(lines: Iterable[str]) -> set[str]:
    return {word for line in lines for word in re.findall(r"\w+", line)}


def _is_same_file(logged: str, path: str) -> bool:
    """A log gives a path from the root of the machine, or from a folder of the repository."""
    logged = logged.removeprefix("./")
    return f"/{logged}".endswith(f"/{path}") or f"/{path}".endswith(f"/{logged}")


def _with_place(error: LoggedError) -> str:
    is_placed = error.is_from_compiler or not error.files
    return error.message if is_placed else f"{error.message} (in {error.files[-1]})"
