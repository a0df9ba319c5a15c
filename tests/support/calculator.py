"""A tiny repository with one bug, as a task of our own and as a SWE-bench row."""

import difflib
import json
from dataclasses import replace

from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.rows import LocatedRow
from scaffoldbench.task.swebench import tasks_from_rows
from scaffoldbench.task.task import Task
from tests.support.sandboxes import PYTEST, environment_with

FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tox.ini": "[pytest]\npythonpath = .\n",
    "tests/test_old.py": "from calc import add\n\n\ndef test_zero():\n    assert add(1, 0) == 1\n",
}
FIXED = {"calc.py": "def add(a, b):\n    return a + b\n"}
HIDDEN = {"tests/test_new.py": "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n"}
FAIL_TO_PASS = ("tests/test_new.py::test_add",)
PASS_TO_PASS = ("tests/test_old.py::test_zero",)
PYTEST_COMMAND = "pytest -rA -p no:cacheprovider tests/test_new.py tests/test_old.py"
ALL_PASS_HOOK = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    report.outcome, report.longrepr = "passed", None
"""


def diff(changes):
    """A git patch that gives these files this content."""
    patch = ""
    for path, text in changes.items():
        old = FILES.get(path)
        patch += f"diff --git a/{path} b/{path}\n" + ("" if old else "new file mode 100644\n")
        before, after = (old or "").splitlines(keepends=True), text.splitlines(keepends=True)
        patch += "".join(
            difflib.unified_diff(before, after, f"a/{path}" if old else "/dev/null", f"b/{path}")
        )
    return patch.encode()


def environment(kind="local"):
    return environment_with(FILES, kind, pip=(PYTEST,))


def own_task(**changes):
    task = Task(
        id="calc",
        statement="`add` subtracts.",
        recipe=environment().recipe,
        tests=CommandTests(f"{PYTEST_COMMAND} --junitxml={{report}}"),
        gold_patch=diff(FIXED),
        test_patch=diff(HIDDEN),
        fail_to_pass=FAIL_TO_PASS,
        pass_to_pass=PASS_TO_PASS,
    )
    return replace(task, **changes)


def row(hidden=HIDDEN, command=PYTEST_COMMAND, reset=None, **columns):
    """Its script has the shape of the real ones, down to the checkout that fails on a new file."""
    test_patch = diff(hidden).decode()
    script = [
        "#!/bin/bash",
        "set -uxo pipefail",
        "git -c core.fileMode=false diff",
        reset or f"git checkout HEAD {' '.join(hidden)}",
        f"git apply -v - <<'EOF_114329324912'\n{test_patch}\nEOF_114329324912",
        ": '>>>>> Start Test Output'",
        command,
        ": '>>>>> End Test Output'",
    ]
    return {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "version": "1.10",
        "problem_statement": "`add` subtracts.",
        "patch": diff(FIXED).decode(),
        "test_patch": test_patch,
        "FAIL_TO_PASS": json.dumps(FAIL_TO_PASS),
        "PASS_TO_PASS": json.dumps(PASS_TO_PASS),
        "image": "acme/calc:latest",
        "eval_script": "\n".join(script) + "\n",
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        **columns,
    }


def row_task(**arguments):
    return tasks_from_rows([LocatedRow("a test", row(**arguments))])[0]
