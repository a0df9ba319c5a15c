"""Running a project's tests before anything is removed: which pass, and which functions they pin down."""

import shlex
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from scaffoldbench.authoring.carve.copies import CopySearch
from scaffoldbench.authoring.carve.helpers import helpers_among
from scaffoldbench.authoring.carve.project import Project
from scaffoldbench.authoring.carve.timed_tests import timed_tests
from scaffoldbench.authoring.check import Check, stable_tests
from scaffoldbench.authoring.check_report import save_log
from scaffoldbench.authoring.ecosystems.base import Ecosystem
from scaffoldbench.authoring.ecosystems.coverage import CoverageTool
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import percent, plural, some
from scaffoldbench.grading.command import CommandVerifier
from scaffoldbench.grading.log_errors import Log
from scaffoldbench.grading.results import BROKEN, MAX_LOG_BYTES
from scaffoldbench.navigation.paths import is_peripheral
from scaffoldbench.task.carved.functions import Function, functions_in
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.task import Task

MIN_COVERAGE = 0.9
"""The share of a function's statements that the tests must run."""
MAX_FAILING = 0.1
MIN_LINES = 2
_COVERAGE_SLOWDOWN = 5

Coverage = dict[str, dict[int, bool]]
"""For each file, the lines that can run, from 1, and whether they did."""


@dataclass(frozen=True)
class Survey:
    """What all tasks of one project rest on."""

    passing: list[str]
    """The tests that pass every time."""
    failing: list[str]
    """Those that fail, always or sometimes. No task counts them."""
    timed: list[str]
    """Those that measure a duration. No task counts them either."""
    load_errors: set[str]
    functions: list[Function]
    """Those that can be carved."""
    left_out: dict[str, list[Function]]
    """The others, by reason."""
    omit: list[str]
    installed_copies: list[str]
    """The files outside the repository that hold a function's body, those with the most first."""


@dataclass
class Surveyor:
    """Surveys one project. `task` has its environment and test command, and nothing removed."""

    project: Project
    ecosystem: Ecosystem
    task: Task
    environments: Environments
    progress: Callable[[str], None]

    def survey(self, repeats: int) -> Survey:
        tool, files = self.ecosystem.coverage, self.project.files
        assert tool
        environment = self.environments.prepare(self.task.recipe)
        self.progress(f"Running its tests {plural(repeats, 'time')}")
        passing, failing, errors = self._results(environment, repeats)
        timed = timed_tests(passing + failing, {p: files[p] for p in files if self._is_test_code(p)})
        passing, failing = ([test for test in tests if test not in timed] for tests in (passing, failing))
        self.progress(f"Measuring the coverage of {plural(len(passing), 'passing test')}")
        tested, loaded = self._coverage(tool)
        functions = [
            f for path in sorted(files) if self._is_product(path) for f in functions_in(path, files[path])
        ]
        reached = [function for function in functions if _share(function, tested)]
        needed = {
            path for path in files if any(tested.get(path, {}).values()) or self.ecosystem.is_test(path)
        }
        search = CopySearch(reached)
        copies = search.in_repository(files, needed)
        with closing(environment.start()) as sandbox:
            installed = search.in_libraries(sandbox, tool.libraries)
        exposed = copies.exposed | installed

        helpers = helpers_among(functions, files)

        def flaw(function: Function) -> str:
            if function in helpers:
                return "helps the tests check"
            if function.lines < MIN_LINES:
                return "has one line"
            if _share(function, tested) < MIN_COVERAGE:
                return f"the tests run less than {percent(MIN_COVERAGE, 0)} of"
            if _share(function, loaded):  # without it, no test would start, and none would show progress
                return "runs when the tests are loaded"
            return "has a copy elsewhere" if function in exposed or function.path in copies.omit else ""

        by_flaw: dict[str, list[Function]] = {}
        for function in functions:
            by_flaw.setdefault(flaw(function), []).append(function)
        holders = [path for path, _ in Counter(installed.values()).most_common()]
        return Survey(
            passing, failing, sorted(timed), errors, by_flaw.pop("", []), by_flaw, copies.omit, holders
        )

    def _is_test_code(self, path: str) -> bool:
        return self.ecosystem.is_test(path) and path.endswith(self.ecosystem.suffixes)

    def _is_product(self, path: str) -> bool:
        is_plain = path.isprintable() and not {'"', "\\"} & set(path)  # a patch would have to quote it
        is_own = not (self.ecosystem.is_test(path) or is_peripheral(path))
        return is_plain and is_own and path.endswith(self.ecosystem.suffixes)

    def _results(self, environment: Environment, repeats: int) -> tuple[list[str], list[str], set[str]]:
        verifier, runs = CommandVerifier(self.task), []
        for _ in range(repeats):
            runs.append(run := verifier.run_tests(b"", environment))
            broken = sorted(test for test, status in run.tests.items() if status in BROKEN)
            if run.fault or len(broken) > MAX_FAILING * len(run.tests):
                failures = f"{len(broken):,} of {len(run.tests):,} fail: {some(broken, 3)}"
                raise self._refusal(f"its tests must pass, but {run.fault or failures}", run.output)
        failing = {test for run in runs for test, status in run.tests.items() if status in BROKEN}
        return sorted(stable_tests(runs)), sorted(failing), load_errors(runs[0].output)

    def _coverage(self, tool: CoverageTool) -> tuple[Coverage, Coverage]:
        """What runs with the tests, and what runs when they are only loaded."""
        environment = self.environments.prepare(tool.added_to(self.task.recipe))
        tested = self._measured(environment, tool, "")
        loaded = self._measured(environment, tool, tool.only_load) if tool.only_load else {}
        # A command of the user's may ignore the request, and run its tests anyway.
        return tested, loaded if _lines_run(loaded) < 0.99 * _lines_run(tested) else {}

    def _measured(self, environment: Environment, tool: CoverageTool, option: str) -> Coverage:
        seconds = _COVERAGE_SLOWDOWN * self.task.tests.hashed_timeout
        with closing(environment.start()) as sandbox:
            scratch = f'scratch={shlex.quote(sandbox.tmpdir)}/coverage; mkdir -p "$scratch"'
            command = self.task.tests.command.replace("{report}", shlex.quote(f"{sandbox.tmpdir}/report.xml"))
            run = sandbox.run("\n".join([scratch, tool.start, option, command]), timeout=seconds)
            script = f"exec 2>/dev/null; {scratch}\n{tool.report}"
            report = sandbox.run(script, timeout=seconds, max_output=MAX_LOG_BYTES)
        coverage: Coverage = {}
        for line in tool.lines(report.text, self.project.tree) if report.ok else ():
            lines = coverage.setdefault(line.path, {})
            lines[line.number] = line.ran or lines.get(line.number, False)
        if not option and (run.timed_out or not _lines_run(coverage)):
            why = f"took over {seconds:g} s" if run.timed_out else "found that they run none of its code"
            raise self._refusal(f"measuring the coverage of its tests {why}", run.output)
        return coverage

    def _refusal(self, why: str, output: bytes) -> InputError:
        errors = Log(output).errors
        first = f" The first error: {errors[0].message.rstrip('.')}." if errors else ""
        return InputError(
            f"{self.project.name} cannot be carved: {why}.{first} Their output is in "
            f"{save_log(Check(self.task, output=output))}. Add what they lack with --pip, --apt or --setup, "
            "or give another --test-command or a longer --timeout."
        )


def load_errors(output: bytes) -> set[str]:
    """The syntax, import and compile errors in a test run's output."""
    return {error.message for error in Log(output).errors if error.is_from_loading}


def _share(function: Function, coverage: Coverage) -> float:
    lines = coverage.get(function.path, {})
    ran = [lines[row + 1] for row in function.rows if row + 1 in lines]
    return sum(ran) / len(ran) if ran else 0


def _lines_run(coverage: Coverage) -> int:
    return sum(sum(lines.values()) for lines in coverage.values())
