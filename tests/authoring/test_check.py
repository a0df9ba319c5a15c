import json
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from scaffoldbench.authoring.check import check_task
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.swebench import tasks_from_rows
from scaffoldbench.task.task import Task
from tests.support.cli import scaffoldbench
from tests.support.sandboxes import environments, recipe_with
from tests.support.tax_shops import PYTHON_BY_EXIT
from tests.support.toy import ToyProject, until

GOLD = b"diff --git a/n b/n\n--- a/n\n+++ b/n\n@@ -1 +1 @@\n-41\n+42\n"
FIXED = "grep -q 42 n"
# Passes on odd runs and fails on even ones: see `Counting`.
COIN = '(( $(cat "$TURN") % 2 ))'


def junit(**tests):
    """A command that reports each test by the exit status of its shell code, where 77 is a skip."""
    case = """({}); case $? in 0) s=;; 77) s='<skipped/>';; *) s='<failure/>';; esac
        echo "<testcase name='{}'>$s</testcase>"\n"""
    cases = "".join(case.format(code, name) for name, code in tests.items())
    return f"{{ echo '<testsuite>'\n{cases}echo '</testsuite>'; }} > {{report}}"


def toy(command, **fields):
    recipe = recipe_with({"n": "41\n"}, env={"TURN": ".git/turn"})
    return replace(Task("toy", "The answer is wrong.", recipe, CommandTests(command), GOLD), **fields)


class Counting:
    """An environment that tells each sandbox how many came before it, so that flakiness is no gamble."""

    def __init__(self, environment):
        self.id, self._environment, self.started = environment.id, environment, 0

    def start(self, **options):
        sandbox = self._environment.start(**options)
        self.started += 1
        sandbox.write(".git/turn", str(self.started).encode())
        return sandbox


def check(task, **options):
    return check_task(task, Counting(environments().prepare(task.recipe)), **options)


def test_lists_hold_only_tests_that_can_be_relied_on():
    tests = junit(new=FIXED, old="true", coin=COIN, lucky=f"{FIXED} || {COIN}", bad="false", off="exit 77")
    found = check(toy(tests))
    assert (found.status, found.derived) == ("sound", True)
    assert (found.task.fail_to_pass, found.task.pass_to_pass) == (("new",), ("old",))
    assert found.flaky_tests == ["coin", "lucky"]
    assert "failing with the gold fix: bad." in found.notes[1]


def test_a_list_that_the_user_wrote_is_kept_and_checked():
    found = check(toy(junit(new=FIXED, old="true", coin=COIN), pass_to_pass=("coin",)))
    assert (found.task.fail_to_pass, found.task.pass_to_pass) == (("new",), ("coin",))
    assert found.status == "flaky"


def test_tests_that_do_not_even_start_without_the_fix_all_count_as_failing():
    found = check(toy(f"{FIXED} && {junit(a='true')}"))
    assert (found.status, found.task.fail_to_pass) == ("sound", ("a",))
    assert "none was written" in found.notes[0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (toy(junit(a="true")), "No test fails without the gold fix"),
        (toy("no-such-runner {report}"), "exited with status 127"),
        (toy("true"), "It is resolved with no change"),
        (toy("false"), "The gold fix is not resolved: the test command exited with status 1"),
        (toy(junit(a=FIXED, b="false"), fail_to_pass=("a",), pass_to_pass=("b",)), "b (failed)"),
        (toy(FIXED, gold_patch=b""), "no gold fix"),
        (toy(FIXED, gold_patch=b"Change 41 to 42.\n"), "gold.patch is not a patch"),
        (toy(FIXED, gold_patch=GOLD.replace(b"-41", b"-7")), "the patch did not apply"),
        (toy(FIXED, test_patch=GOLD), "both change n"),
        (toy(FIXED, test_patch=GOLD.replace(b"/n", b"/absent")), "the hidden tests did not apply"),
        (toy(FIXED, statement=""), "no statement"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_task_is_explained(task, message):
    found = check(task, repeats=2)
    assert found.status == "broken"
    assert message in found.problems[0]


def test_a_gold_fix_that_passes_only_sometimes_is_flaky():
    """Known failure 17: one run of such a task looks like a verdict on the patch."""
    task = toy(junit(a=FIXED, remote=COIN), fail_to_pass=("a",), pass_to_pass=("remote",))
    assert check(task, repeats=1).status == "sound"
    found = check(task)
    assert (found.status, found.flaky_tests) == ("flaky", ["remote"])
    assert "not resolved in 1 of 3 runs" in found.flakiness[0]


def test_a_task_that_sometimes_passes_with_no_patch_is_flaky():
    assert check(toy(f"{FIXED} || {COIN}")).flakiness == ["It is resolved with no change in 1 of 3 runs."]


def test_tests_that_skip_on_this_machine_are_named():
    """Known failure 16: gold fails where tests need more cores than there are."""
    tests = junit(a=FIXED, parallel="(( $(nproc) > 9999 )) || exit 77")
    needed = check(toy(tests, fail_to_pass=("a", "parallel")), repeats=1)
    guarding = check(toy(tests, fail_to_pass=("a",), pass_to_pass=("parallel",)), repeats=1)
    assert (needed.status, guarding.status) == ("broken", "sound")
    assert needed.notes == guarding.notes == ["Skipped on this machine, even with the gold fix: parallel."]


def test_a_test_in_the_wrong_list_is_noted():
    found = check(toy(junit(a=FIXED, b="true", c=FIXED), fail_to_pass=("a", "b"), pass_to_pass=("c",)))
    assert found.status == "sound"
    assert [note.rpartition(": ")[2] for note in found.notes] == ["b.", "c."]


@pytest.mark.parametrize(("guard", "status"), [("true", "sound"), (COIN, "flaky"), ("false", "broken")])
def test_swebench_rows_are_checked_too(guard, status):
    script = f"""set -x
        : '>>>>> Start Test Output'
        if {FIXED}; then echo PASSED t.py::new; else echo FAILED t.py::new; fi
        if {guard}; then echo PASSED t.py::old; else echo FAILED t.py::old; fi
        : '>>>>> End Test Output'
    """
    row = {
        "instance_id": "toy__toy-1",
        "repo": "toy/toy",
        "version": "1",
        "base_commit": "0" * 40,
        "problem_statement": "The answer is wrong.",
        "patch": GOLD.decode(),
        "test_patch": "",
        "FAIL_TO_PASS": ["t.py::new"],
        "PASS_TO_PASS": ["t.py::old"],
        "image": "unused",
        "eval_script": re.sub(r"(?m)^ +", "", script),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
    }
    (task,) = tasks_from_rows([("a row", row)])
    assert task.hash != tasks_from_rows([("a row", row | {"eval_type": "fail_only"})])[0].hash
    assert check(replace(task, recipe=toy("").recipe)).status == status


def test_a_run_leaves_out_what_check_found_unsound(tmp_path):
    project = ToyProject(tmp_path, tasks=3)
    noisy = json.dumps(r"printf '[bold]\033[2Jwhy'; false")
    project.write("tasks/toy/t1/task.toml", f'[source]\npath = "repo"\n[tests]\ncommand = {noisy}\n')
    project.write("unsound.txt", "# Mine.\nt0  # since mended\nelsewhere\n")
    done = scaffoldbench("tasks", "check", "toy", "--write-exclusions", "unsound.txt", cwd=tmp_path, expect=1)
    assert "2 sound, 1 broken" in done.stdout
    assert r"| [bold]\x1b[2Jwhy" in done.stdout
    *kept, added = (tmp_path / "unsound.txt").read_text().splitlines()
    assert kept == ["# Mine.", "elsewhere"]
    assert added.startswith("t1  # broken: The gold fix is not resolved")

    project.run("--model", "reference", "--exclude-from", "unsound.txt")
    assert {task for task, _, _ in project.verdicts()} == {"t0", "t2"}


def test_an_environment_that_cannot_be_built_spares_the_other_tasks(tmp_path):
    project = ToyProject(tmp_path)
    settings = tmp_path / "tasks/toy/t0/task.toml"
    project.write(settings, settings.read_text() + '[environment]\nsetup = ["echo no compiler; false"]\n')
    done = scaffoldbench(
        "tasks", "check", "toy", "--json", "--write-exclusions", "unsound.txt", cwd=tmp_path, expect=3
    )
    found = json.loads(done.stdout)
    assert [task["status"] for task in found["tasks"]] == ["unchecked", "sound"]
    assert "no compiler" in found["tasks"][0]["reasons"][0]
    assert found["machine"]["cores"] >= 1
    assert "t0" not in (tmp_path / "unsound.txt").read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_an_interrupted_check_reports_what_it_had_found(tmp_path, stop):
    project = ToyProject(tmp_path)
    project.write("tasks/toy/t1/task.toml", '[source]\npath = "repo"\n[tests]\ncommand = "sleep 500"\n')
    command = [sys.executable, "-m", "scaffoldbench", "tasks", "check", "toy", "--workers", "2", "--json"]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=log)
    try:
        until(lambda: "t0: sound" in project.log)
        process.send_signal(stop)
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 3
    assert [task["id"] for task in json.loads(output)["tasks"]] == ["t0"]


def test_a_copy_of_the_fix_in_the_sandbox_and_tests_that_cannot_prove_a_run_are_warned_of():
    fix = "return round(amount * rate)  # to the nearest cent, as the tax office asks"
    shop = replace(
        PYTHON_BY_EXIT,
        files=PYTHON_BY_EXIT.files | {"tasks/tax/gold.patch": f"+    {fix}\n"},
        fix=(PYTHON_BY_EXIT.fix[0], fix),
        hidden={
            "checks/rounding.py": "import shop.tax\n\nshop.tax.tax.__code__.co_names.index(round.__name__)\n"
        },
    )
    check = check_task(shop.task(), shop.environment(), repeats=1)
    assert check.status == "sound"
    assert check.notes[0].startswith("Warning: nothing can show that its hidden tests ran")
    assert check.notes[1] == "Warning: an agent can read the fix or the hidden tests in tasks/tax/gold.patch."
