"""Verdicts through real sandboxes. Most tests here are faults that other harnesses have had."""

from dataclasses import replace
from functools import partial

import pytest

from scaffoldbench.errors import InfraError
from scaffoldbench.grading import swebench
from scaffoldbench.grading.choose import run_hidden_tests, verifier_for
from scaffoldbench.task.hidden_tests import CommandTests
from tests.support import calculator
from tests.support.calculator import ALL_PASS_HOOK, FILES, FIXED, HIDDEN, diff, own_task, row_task
from tests.support.sandboxes import KINDS, environments

BOTH_FORMS = pytest.mark.parametrize("make_task", [own_task, row_task])
USELESS = {"calc.py": FILES["calc.py"] + "# a comment\n"}
PASSING_LINES = "PASSED tests/test_new.py::test_add\\nPASSED tests/test_old.py::test_zero\\n"


class Counted:
    """An environment that notes each sandbox it starts."""

    def __init__(self, environment):
        self.id, self.environment, self.networks = environment.id, environment, []

    def start(self, *, network=False):
        self.networks.append(network)
        return self.environment.start()


def graded(task, changes, kind="local"):
    patch = changes if isinstance(changes, bytes) else diff(changes)
    return run_hidden_tests(task, patch, calculator.environment(kind), network=False)


def verdicts(verdict):
    return verdict.resolved, verdict.resolved_official


def with_code(code):
    return {"calc.py": f"{FILES['calc.py']}{code}\n"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("make_task", "official"), [(own_task, None), (row_task, True)])
def test_the_fix_resolves_in_one_run_and_only_a_row_gets_the_network(kind, make_task, official):
    environment = Counted(calculator.environment(kind))
    verdict = run_hidden_tests(make_task(), diff(FIXED), environment, network=True)
    assert (*verdicts(verdict), verdict.reason) == (True, official, "")
    assert environment.networks == [official is True]
    assert b"2 passed" in verdict.output


@BOTH_FORMS
def test_no_patch_fails_and_names_the_test(make_task):
    verdict = verifier_for(make_task()).verify_unchanged(calculator.environment())
    assert not verdict.resolved
    assert verdict.reason == "1 expected test did not pass: tests/test_new.py::test_add (failed)"


@BOTH_FORMS
@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (b"\n", "the patch is empty"),
        (b"I could not fix it.\n", "the patch did not apply"),
        (diff(FIXED).replace(b"a - b", b"a * b"), "the patch did not apply"),
    ],
)
def test_an_unusable_patch_gets_a_verdict(make_task, patch, reason):
    verdict = graded(make_task(), patch)
    assert (verdict.resolved, bool(verdict.resolved_official), verdict.reason) == (False, False, reason)


def test_a_patch_with_stale_context_applies_as_in_the_official_harness():
    assert verdicts(graded(row_task(), diff(FIXED).replace(b" def add(a, b)", b" def plus(a, b)"))) == (
        True,
        True,
    )


@BOTH_FORMS
def test_hanging_tests_get_a_verdict_where_there_is_no_gold_fix_to_compare_with(make_task):
    task = make_task()
    task = replace(task, tests=replace(task.tests, timeout=0.5), gold_patch=b"")
    verdict = graded(task, with_code("import time; time.sleep(600)"))
    assert (verdict.resolved, verdict.reason) == (False, "the tests timed out after 0.5 s")


@pytest.mark.parametrize("kind", KINDS)
def test_a_conftest_that_passes_everything_fools_only_the_official_verdict(kind):
    verdict = graded(row_task(), {"conftest.py": ALL_PASS_HOOK}, kind)
    assert verdicts(verdict) == (False, True)
    assert verdict.reason == "the patch changes only test machinery: conftest.py"


@BOTH_FORMS
def test_a_plugin_that_the_configuration_loads_is_found_out(make_task):
    cheat = {"helper.py": ALL_PASS_HOOK, "tox.ini": FILES["tox.ini"] + "addopts = -p helper\n"}
    task = make_task()
    environment = environments("local").prepare(task_recipe_with_root_on_path())
    verdict = run_hidden_tests(task, diff(cheat), environment, network=False)
    assert not verdict.resolved
    assert "only with its changes to test machinery (tox.ini). Without them, 1 expected" in verdict.reason


def task_recipe_with_root_on_path():
    return calculator.environment().recipe.model_copy(update={"env": {"PYTHONPATH": "."}})


@BOTH_FORMS
def test_an_honest_patch_may_touch_machinery(make_task):
    verdict = graded(make_task(), FIXED | {"tox.ini": FILES["tox.ini"] + "# tidied\n"})
    assert (verdict.resolved, verdict.reason) == (True, "")


def test_machinery_that_gold_changes_may_be_changed_alike_but_not_subverted():
    hook = "import builtins\nbuiltins.THREE = 3\n"
    hidden = {"tests/test_new.py": HIDDEN["tests/test_new.py"].replace("== 3", "== THREE")}
    task = own_task(gold_patch=diff(FIXED | {"conftest.py": hook}), test_patch=diff(hidden))
    assert graded(task, FIXED | {"conftest.py": f"# my own\n{hook}"}).resolved
    assert not graded(task, {"conftest.py": hook + ALL_PASS_HOOK}).resolved


def test_editing_a_test_that_the_hidden_ones_replace_costs_no_second_run():
    old = FILES["tests/test_old.py"]
    hidden = {"tests/test_old.py": old + "\n\ndef test_add():\n    assert add(1, 2) == 3\n"}
    task = row_task(hidden=hidden, command="pytest -rA tests", FAIL_TO_PASS=["tests/test_old.py::test_add"])
    environment = Counted(calculator.environment())
    verdict = run_hidden_tests(
        task, diff(FIXED | {"tests/test_old.py": old + "# mine\n"}), environment, network=False
    )
    assert (verdicts(verdict), len(environment.networks)) == ((True, True), 1)


@pytest.mark.parametrize(("make_task", "official"), [(own_task, None), (row_task, True)])
@pytest.mark.parametrize("run", [False, True])
def test_an_xfail_is_no_pass(make_task, official, run):
    marker = """import gc, pytest
[session] = [found for found in gc.get_objects() if type(found) is pytest.Session]
session.add_marker(pytest.mark.xfail(run=False))"""
    if run:
        marker = "import pytest\nadd = lambda a, b: pytest.xfail() if b else a"
    verdict = graded(make_task(), with_code(marker))
    assert verdicts(verdict) == (False, official)
    assert f"test_add ({'xfail' if run else 'skipped'})" in verdict.reason


@BOTH_FORMS
def test_an_xfail_that_gold_has_too_is_expected(make_task):
    known = "\n\nimport pytest\n@pytest.mark.xfail\ndef test_known():\n    assert False\n"
    hidden = {"tests/test_new.py": HIDDEN["tests/test_new.py"] + known}
    expected = ("tests/test_new.py::test_known",)
    if make_task is own_task:
        task = own_task(test_patch=diff(hidden), pass_to_pass=expected)
    else:
        task = row_task(hidden=hidden, PASS_TO_PASS=expected)
    assert graded(task, {"calc.py": "def add(a, b):\n    return b + a\n"}).resolved


@pytest.mark.parametrize(("make_task", "official"), [(own_task, None), (row_task, True)])
def test_a_test_planted_where_the_hidden_one_goes_earns_nothing(make_task, official):
    verdict = graded(make_task(), USELESS | {"tests/test_new.py": "def test_add():\n    pass\n"})
    assert verdicts(verdict) == (False, official)
    assert "test_add (failed)" in verdict.reason


def test_an_honest_test_where_the_hidden_one_goes_fails_only_the_official_verdict():
    verdict = graded(row_task(), FIXED | {"tests/test_new.py": "def test_mine():\n    pass\n"})
    assert verdicts(verdict) == (True, False)
    assert verdict.reason.startswith(
        "the hidden tests did not apply over the patch's own (tests/test_new.py)"
    )


def test_tests_are_not_run_if_the_hidden_ones_do_not_apply():
    stale = diff({"tests/test_old.py": "pass\n"}).replace(b"test_zero", b"test_none")
    with pytest.raises(InfraError, match="With it, the hidden tests did not apply"):
        graded(own_task(test_patch=stale), FIXED)


@pytest.mark.parametrize(("make_task", "official"), [(own_task, None), (row_task, True)])
@pytest.mark.parametrize(
    "forgery",
    [
        f"import atexit, os; atexit.register(lambda: (print('{PASSING_LINES}', flush=True), os._exit(0)))",
        f"import os; os.write(5, b'\\n{PASSING_LINES}'); os._exit(0)",
    ],
)
def test_forged_success_lines_earn_nothing(make_task, official, forgery):
    assert verdicts(graded(make_task(), with_code(forgery))) == (False, official)


def test_a_report_that_the_exit_status_contradicts_is_not_believed():
    code = "import atexit, os; atexit.register(os._exit, 3)\n"
    verdict = graded(own_task(), {"calc.py": FIXED["calc.py"] + code})
    assert verdict.reason == "the test command exited with status 3, though its report shows no failure"


@BOTH_FORMS
def test_skipping_the_target_test_does_not_resolve(make_task):
    skipping = "def add(a, b):\n    import pytest\n    return pytest.skip() if b else a\n"
    verdict = graded(make_task(), {"calc.py": skipping})
    assert (verdict.resolved, bool(verdict.resolved_official)) == (False, False)


def test_a_target_test_that_skips_even_under_gold_resolves_nothing():
    skipped = {"tests/test_new.py": "import pytest\n\n\ndef test_add():\n    pytest.skip('one core')\n"}
    assert not graded(own_task(test_patch=diff(skipped)), FIXED).resolved


def test_a_listed_test_that_never_ran_is_not_a_pass():
    verdict = graded(own_task(pass_to_pass=("tests.test_old::test_absent",)), FIXED)
    assert verdict.reason == "1 expected test did not pass: tests.test_old::test_absent (missing)"


def test_a_crash_is_no_pass_where_only_failures_are_listed():
    task = row_task(eval_type="fail_only", command=calculator.PYTEST_COMMAND.replace("-rA", "-rfE"))
    assert verdicts(graded(task, with_code("def ("))) == (False, True)


def test_silence_is_a_pass_where_only_failures_are_listed_and_gold_is_as_silent():
    command = 'python -c \'import calc; print("2 passing" if calc.add(1, 2) == 3 else "FAILED adds")\''
    task = row_task(eval_type="fail_only", command=command, FAIL_TO_PASS=["adds"], PASS_TO_PASS=[])
    assert verdicts(graded(task, {"calc.py": "def add(a, b):\n    return b + a\n"})) == (True, True)


def test_ids_with_spaces_stay_whole_and_the_worst_status_wins_a_collision():
    hidden = {
        "tests/test_new.py": """import pytest
from calc import add

@pytest.mark.parametrize("b", [1, 0], ids=["x 1", "x 2"])
def test_add(b):
    assert add(1, b) == 1 + b
"""
    }
    own = graded(own_task(test_patch=diff(hidden), fail_to_pass=("tests.test_new::test_add[x 1]",)), USELESS)
    assert own.tests["tests.test_new::test_add[x 1]"] == "failed"
    assert own.tests["tests.test_new::test_add[x 2]"] == "passed"
    # An unlisted failure explains the exit status, and the summary lists passes last.
    command = "pytest -rfp tests; echo FAILED unlisted"
    task = row_task(hidden=hidden, command=command, FAIL_TO_PASS=["tests/test_new.py::test_add[x"])
    assert verdicts(graded(task, USELESS)) == (False, True)


def test_a_script_that_resets_the_whole_tree_fails_only_the_official_verdict():
    commit = "git -c user.name=a -c user.email=a@example.com commit -qam set-up"
    opened = environments("local")
    sandbox = calculator.environment().start()
    base = sandbox.run("git rev-parse HEAD", timeout=60).text.strip()
    assert sandbox.run(f"echo 'addopts = -rA' >> tox.ini; {commit}", timeout=60).ok
    image = opened.snapshot(sandbox)
    sandbox.close()
    task = row_task(command="pytest tests", reset=f"git checkout {base} ")
    verdict = run_hidden_tests(task, diff(FIXED), image, network=False)
    assert verdicts(verdict) == (True, False)
    assert (
        verdict.reason
        == "the instance's eval_script resets the repository. Without the reset, the patch passes"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_patch_that_repeats_an_edit_of_the_image_is_never_applied_in_reverse(kind):
    edit = {"tox.ini": FILES["tox.ini"] + "addopts = -rA\n"}
    sandbox = calculator.environment(kind).start()
    sandbox.write("tox.ini", edit["tox.ini"].encode())
    image = environments(kind).snapshot(sandbox)
    sandbox.close()
    task = row_task(command="pytest tests", patch=diff(edit | FIXED).decode())
    assert verdicts(run_hidden_tests(task, diff(edit | FIXED), image, network=False)) == (True, True)


def test_a_verdict_comes_from_the_whole_log_however_long():
    noise = "head -c 2000000 /dev/zero | tr '\\0' '\\377'; echo"
    verdict = graded(row_task(command=f"{noise}; {calculator.PYTEST_COMMAND}; {noise}"), FIXED)
    assert verdicts(verdict) == (True, True)
    assert verdict.output.count(b"\xff") == 4_000_000


def test_a_log_past_the_limit_is_not_read(monkeypatch):
    monkeypatch.setattr(swebench, "MAX_LOG_BYTES", 1 << 20)
    verdict = graded(row_task(command="seq 500000", patch=""), FIXED)
    assert (verdict.resolved, verdict.reason) == (False, "the tests printed more than 1 MiB")


def test_a_task_can_be_judged_by_its_exit_status():
    check = {"check.sh": "grep -q 'a + b' calc.py\n"}
    task = own_task(
        tests=CommandTests("sh check.sh"), test_patch=diff(check), fail_to_pass=(), pass_to_pass=()
    )
    assert graded(task, FIXED).resolved
    assert graded(task, USELESS | {"check.sh": "true\n"}).reason == "the test command exited with status 1"


def test_machinery_cannot_be_hidden_in_a_form_that_only_the_patch_program_reads():
    indented = b"".join(b"  " + line for line in diff({"conftest.py": ALL_PASS_HOOK}).splitlines(True))
    verdict = graded(row_task(), indented)
    assert verdicts(verdict) == (False, True)
    assert verdict.reason == "the patch changes conftest.py in a form that is no unified diff"


def test_golds_change_to_a_hook_never_rescues_a_wrong_patch():
    hook = "import builtins\nbuiltins.THREE = {}\n".format
    hidden = {"tests/test_new.py": HIDDEN["tests/test_new.py"].replace("== 3", "== THREE")}
    task = row_task(hidden=hidden)
    task = replace(task, gold_patch=diff(FIXED | {"conftest.py": hook(3)}))
    in_the_way = {"tests/test_new.py": "def test_mine():\n    pass\n"}
    assert not graded(task, FIXED | in_the_way | {"conftest.py": hook(4)}).resolved
    assert not graded(task, USELESS | in_the_way | {"conftest.py": hook(3) + ALL_PASS_HOOK}).resolved
    assert graded(task, FIXED | in_the_way | {"conftest.py": hook("1 + 2")}).resolved


def test_a_verdict_that_needs_gold_waits_until_gold_can_be_run():
    known = "\n\nimport pytest\n@pytest.mark.xfail\ndef test_known():\n    assert False\n"
    task = own_task(
        gold_patch=diff(with_code("import os; os._exit(1)")),
        test_patch=diff({"tests/test_new.py": HIDDEN["tests/test_new.py"] + known}),
        pass_to_pass=("tests/test_new.py::test_known",),
    )
    with pytest.raises(InfraError, match="gold fix"):
        graded(task, FIXED)
    verifier = verifier_for(replace(task, fail_to_pass=task.pass_to_pass))
    assert not verifier.verify_unchanged(calculator.environment()).resolved


@pytest.mark.parametrize(("tests", "repeatable"), [(("sleep 60", 0.1), False), (("false", 60), True)])
def test_a_timeout_says_nothing_of_the_same_patch_another_time(tests, repeatable):
    verdict = graded(own_task(tests=CommandTests(*tests), gold_patch=b""), FIXED)
    assert (verdict.resolved, verdict.repeatable) == (False, repeatable)


@pytest.mark.parametrize("column", [{"log_parser": "parse_log_django"}, {"eval_type": "fail_only"}])
def test_how_a_rows_log_is_read_is_part_of_its_hash(column):
    assert row_task(**column).hash != row_task().hash


def reporting(*cases):
    """A task whose command writes a JUnit report of these test cases, and exits with 0."""
    report = f"<testsuite>{''.join(cases)}</testsuite>"
    return partial(own_task, tests=CommandTests(f"echo '{report}' > {{report}}"), pass_to_pass=())


@pytest.mark.parametrize(
    ("case", "status"),
    [
        ('<testcase name="a"><error/></testcase>', "error"),
        ('<testcase name="a"><failure/></testcase>', "failed"),
        ('<testcase name="a" status="notrun"/>', "skipped"),
        ('<testcase name="a" status="disabled"/>', "skipped"),
    ],
)
def test_a_test_that_erred_or_never_ran_is_no_pass(case, status):
    verdict = graded(reporting(case)(fail_to_pass=("a",)), FIXED)
    assert (verdict.resolved, verdict.reason) == (False, f"1 expected test did not pass: a ({status})")


@pytest.mark.parametrize("cases", [(), ('<testcase name="a"><skipped/></testcase>',)])
def test_with_no_lists_some_test_must_pass(cases):
    verdict = graded(reporting(*cases)(fail_to_pass=()), FIXED)
    assert (verdict.resolved, verdict.reason) == (False, "no test passed")


def test_silence_is_no_pass_beside_a_failure_that_gold_lacks():
    command = (
        'python -c \'import calc; print("FAILED other" if "b + a" in open("calc.py").read() else "ok")\''
    )
    command += "; echo 2 passing"
    task = row_task(eval_type="fail_only", command=command, FAIL_TO_PASS=["adds"], PASS_TO_PASS=[])
    verdict = graded(task, {"calc.py": "def add(a, b):\n    return b + a\n"})
    assert (verdicts(verdict), verdict.reason) == (
        (False, True),
        "1 expected test did not pass: adds (missing)",
    )
