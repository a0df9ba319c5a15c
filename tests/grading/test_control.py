"""A failure that the machine could have caused counts only if the gold fix passes beside it."""

import itertools

import pytest

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.choose import run_hidden_tests
from scaffoldbench.task.hidden_tests import CommandTests
from tests.support import calculator
from tests.support.calculator import FILES, FIXED, PYTEST_COMMAND, diff, own_task, row_task
from tests.support.sandboxes import KINDS, open_environments

RIGHT = diff({"calc.py": "def add(a, b):\n    return b + a\n"})
HUNGRY = "python -c 'x = b\"x\" * (300 << 20)'"
THREADS = (
    "python -c 'import threading as t; e = t.Event(); t.stack_size(1 << 16); "
    "[t.Thread(target=e.wait, daemon=True).start() for _ in range(1100)]'"
)


class Busy:
    """An environment in which each test run first waits for the next of these times."""

    def __init__(self, *seconds):
        self.environment = calculator.environment()
        self.id, self.delays, self.runs = (
            self.environment.id,
            itertools.chain(seconds, itertools.repeat(0)),
            0,
        )

    def start(self, *, network=False):
        sandbox = self.environment.start()
        sandbox.write("delay", str(next(self.delays)).encode())
        self.runs += 1
        return sandbox


def timed(limit):
    passes = "<testsuite><testcase name='a'/></testsuite>"
    hangs = "grep -q hang calc.py && sleep 600"
    command = f'sleep $(cat delay); {hangs}; echo "{passes}" > {{report}}'
    return own_task(tests=CommandTests(command, limit), fail_to_pass=("a",), pass_to_pass=())


def test_a_right_patch_that_a_busy_machine_timed_out_is_run_again_after_gold():
    environment = Busy(600)
    assert run_hidden_tests(timed(1), RIGHT, environment).resolved
    assert environment.runs == 3


def test_a_patch_gets_twice_the_time_that_gold_has_just_taken():
    assert run_hidden_tests(timed(2), RIGHT, Busy(600, 1.4, 2.1)).resolved


@pytest.mark.parametrize("delays", [(600, 600), (600, 0, 600, 600), (600, 0, 600, 0.8)])
@pytest.mark.slow
def test_a_timeout_that_gold_shares_or_nearly_does_is_the_machines(delays):
    with pytest.raises(InfraError, match=r"gold fix.*raise the tests' `timeout`"):
        run_hidden_tests(timed(1), RIGHT, Busy(*delays))


def test_a_patch_that_really_hangs_counts():
    verdict = run_hidden_tests(timed(1), diff({"calc.py": "# hang\n"}), Busy())
    assert (verdict.resolved, verdict.cause, verdict.reason) == (
        False,
        "tests_hang",
        "the tests timed out after 1 s",
    )
    assert not verdict.repeatable


@pytest.mark.parametrize("patch", [diff(FIXED), RIGHT])
def test_a_script_that_cannot_install_its_test_runner_fails_nobody(patch):
    task = row_task(command="pip install --no-index absent-runner; absent-runner tests")
    with pytest.raises(InfraError, match=r"gold fix fails here too.*absent-runner: command not found"):
        run_hidden_tests(task, patch, calculator.environment())


@pytest.mark.parametrize(("code", "runs"), [("def (", 1), ("x = 1", 1), ("import os; os._exit(1)", 3)])
def test_gold_is_run_only_for_a_failure_that_is_in_doubt(code, runs):
    environment = Busy()
    assert not run_hidden_tests(
        own_task(), diff({"calc.py": f"{FILES['calc.py']}{code}\n"}), environment
    ).resolved
    assert environment.runs == runs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_row_is_graded_under_no_limit_that_the_official_harness_lacks(kind):
    task = row_task(command=f"{HUNGRY} && {THREADS} && truncate -s 17M big && {PYTEST_COMMAND}")
    with open_environments(kind, memory="128MiB", pids=64, disk="16MiB") as environments:
        verdict = run_hidden_tests(task, RIGHT, environments.prepare(calculator.environment().recipe))
    assert (verdict.resolved, verdict.resolved_official) == (True, True)


@pytest.mark.parametrize(
    ("kind", "need", "setting"),
    [
        ("local", HUNGRY, "memory"),
        ("local", "truncate -s 17M big", "disk"),
        pytest.param("docker", f"{HUNGRY} 2>/dev/null", "memory", marks=pytest.mark.docker),
        pytest.param("docker", THREADS, "pids", marks=pytest.mark.docker),
    ],
)
@pytest.mark.slow
def test_a_limit_that_gold_meets_too_is_an_infrastructure_error_that_names_the_setting(kind, need, setting):
    task = row_task(command=f"{{ {need}; }} && {PYTEST_COMMAND}")
    limits = {"memory": "128MiB", "pids": 64, "disk": "16MiB", "grading_limits": True}
    with (
        open_environments(kind, **limits) as environments,
        pytest.raises(InfraError, match=f"Raise `{setting}`"),
    ):
        run_hidden_tests(task, RIGHT, environments.prepare(calculator.environment().recipe))


def test_a_limit_that_only_the_patch_meets_counts():
    patch = diff({"calc.py": FIXED["calc.py"].replace("a + b", 'len(b"x" * (900 << 20))')})
    with open_environments("local", memory="512MiB") as environments:
        verdict = run_hidden_tests(own_task(), patch, environments.prepare(calculator.environment().recipe))
    assert (verdict.resolved, verdict.cause, verdict.first_error) == (False, "resource_limit", "MemoryError")


@pytest.mark.docker
def test_a_privilege_is_opt_in():
    task = row_task(command=f"unshare --uts true && {PYTEST_COMMAND}")
    with pytest.raises(InfraError, match="grading_capabilities"):
        run_hidden_tests(task, RIGHT, calculator.environment("docker"))
    with open_environments("docker", grading_capabilities=("SYS_ADMIN",)) as environments:
        environment = environments.prepare(calculator.environment().recipe)
        assert run_hidden_tests(task, RIGHT, environment).resolved_official
        assert not environment.start().run("unshare --uts true", timeout=60).ok
