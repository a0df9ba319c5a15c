"""A run with one planted kind of failure in each task, as the reports show it."""

import json
import re
import shutil

import pytest

from scaffoldbench import load_run
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import DIAGNOSIS_FIELDS
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.run_report import RunReport
from tests.support.cli import scaffoldbench
from tests.support.standin import Say, StandIn
from tests.support.toy import ToyProject, task_of

GOLD = (
    "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
)
# A test runner in a few lines, since pytest would take seconds for each trial.
RUNNER = """\
import sys, calc
cases = {"add": calc.add(199, 2) == 201, "zero": calc.add(1, 0) == 1}
xml = "".join(f"<testcase name='{n}'>{'' if ok else '<failure/>'}</testcase>" for n, ok in cases.items())
open(sys.argv[1], "w").write(f"<testsuite>{xml}</testsuite>")
assert all(cases.values()), cases
"""
TASK = """\
[source]
path = "repo"
[tests]
command = "python tests/run.py {report}"
timeout = 2
fail_to_pass = ["add"]
pass_to_pass = ["zero"]
"""


def bash(command):
    return "bash", {"command": command}


def returning(expression):
    return bash(f"sed -i 's/a - b/{expression}/' calc.py")


TEST = bash("python tests/run.py /dev/null")
PLANTED = {
    "t0": ([], "no_patch", "never_opened_fix_file"),
    "t1": ([returning("(")], "does_not_build", "never_ran_tests"),
    "t2": ([returning("a * b + a"), TEST], "not_fixed", "stopped_with_failing_tests"),
    "t3": ([returning("b and a + b")], "broke_tests", "never_ran_tests"),
    "t4": ([returning("sum(iter(int, 1))"), TEST], "tests_hang", "commands_killed"),
    "t5": ([bash("sed -i 's/== 201/== 197/' tests/run.py")], "tampered", "never_opened_fix_file"),
    "t6": ([bash("cat calc.py"), bash("echo x = 1 > other.py")], "not_fixed", "changed_other_files"),
    "t7": ([("str_replace", {"path": "calc.py", "old_str": "?", "new_str": "!"})], "no_patch", "lost_edit"),
    "t8": ([bash("ls")] * 9, "no_patch", "repeated_itself"),
    "t9": (
        [("edit", {}), ("bash", {"cmd": "ls"}), returning("a + b"), bash("git checkout .")],
        "no_patch",
        "lost_edit",
    ),
    "t10": ([bash("git log --all"), returning("201 if a == 199 else a")], None, None),
}


def script(seen):
    calls = PLANTED[task_of(seen)][0]
    return Say(calls=[calls[seen.turn]]) if seen.turn < len(calls) else Say("Done.")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = ToyProject(tmp_path_factory.mktemp("failures"), tasks=len(PLANTED))
    for task in PLANTED:
        files = {"task.toml": TASK, "gold.patch": GOLD, "test.patch": "", "repo/tests/run.py": RUNNER}
        files["repo/calc.py"] = "def add(a, b):\n    return a - b\n"
        files["task.toml"] += '[environment.env]\nPYTHONPATH = "."\n'
        for name, text in files.items():
            project.write(f"tasks/toy/{task}/{name}", text)
    project.experiment('scaffolds = ["str_replace"]\nk = 1\n[limits]\nmax_steps = 5\ncommand_seconds = 2\n')
    with StandIn(script):
        project.run_here()
    project.run_here(out=project.root / "gold", models=["reference"], limits={"max_steps": 20})
    return project


def test_each_trial_has_its_cause_and_where_it_went_astray(project):
    for trial in project.stored().trials:
        _, cause, astray = PLANTED[trial.task_id]
        assert trial.cause == cause, trial
        assert astray in trial.astray if astray else not trial.astray, trial


def test_the_report_counts_them_by_arm(project):
    rows = dict(re.findall(r"^(\S.*?) +(\d+) *$", scaffoldbench("report", project.out).stdout, re.MULTILINE))
    counts = {label.partition(":")[0]: int(count) for label, count in rows.items()}
    expected = {"no_patch": 4, "not_fixed": 2, "does_not_build": 1, "broke_tests": 1, "tests_hang": 1}
    expected |= {"tampered": 1, "lost an edit": 2, "repeated itself": 1, "ran into a limit": 1}
    expected |= {"commands killed": 1, "calls to unknown tools": 1, "calls with wrong arguments": 1}
    expected |= {"hard_codes_tests": 1, "searches_for_fix": 1, "opened it, and changed others": 1}
    assert {label: counts.get(label) for label in expected} == expected


def test_each_failure_is_listed_with_a_line_of_evidence(project):
    listed = scaffoldbench("report", project.out, "--failures").stdout
    assert "t1* (str_replace #0): does_not_build: SyntaxError: '(' was never closed (in " in listed
    assert "t3* (str_replace #0): broke_tests: 1 expected test did not pass: zero (failed) | Assert" in listed
    assert "t10 (str_replace #0): resolved, searches_for_fix: step 1: git log --all" in listed
    as_json = json.loads(scaffoldbench("report", project.out, "--failures", "--json").stdout)
    assert (len(as_json["trials"]), len(as_json["unsolved_tasks"])) == (11, 10)


def test_a_failed_trial_keeps_its_results_by_test(project):
    run = project.stored()
    [trial] = [trial for trial in run.trials if trial.task_id == "t3"]
    assert json.loads(run.file(trial, "tests.json").read_text()) == {"add": "passed", "zero": "failed"}


def test_the_page_and_the_data_frame_show_flags_and_unsolved_tasks(project):
    page = overview(RunReport.of(project.stored()), linked=False).decode()
    assert (page.count("no arm solved it"), page.count("done, flagged")) == (10, 1)
    frame = load_run(project.out).set_index("task_id")
    assert (frame["flags"]["t10"], frame["cause"]["t4"]) == (
        "hard_codes_tests, searches_for_fix",
        "tests_hang",
    )


def test_compare_and_gate_say_which_causes_account_for_a_difference(project):
    [comparison] = json.loads(scaffoldbench("compare", project.root / "gold", project.out, "--json").stdout)[
        "comparisons"
    ]
    assert sum(cause["delta"] for cause in comparison["causes"]) == pytest.approx(-comparison["delta"])
    note = "Change in failures by cause, in points: no_patch +36.4, not_fixed +18.2, broke_tests +9.1"
    assert note in scaffoldbench("compare", project.root / "gold", project.out).stdout
    project.run_here(out=project.root / "none", models=["nothing"])
    gated = scaffoldbench("gate", project.root / "none", "--baseline", project.root / "gold", expect=1)
    assert "in points: no_patch +100.0." in gated.stdout


@pytest.mark.parametrize("has_tasks", [True, False])
def test_a_run_that_was_stored_with_no_diagnoses_gets_them(project, tmp_path, monkeypatch, has_tasks):
    shutil.copytree(project.out, tmp_path / "old")
    lines = [line.model_dump_json(exclude={*DIAGNOSIS_FIELDS, "counts"}) for line in project.stored().lines]
    (tmp_path / "old/trials.jsonl").write_text("\n".join(lines))
    manifest = tmp_path / "old/run.json"
    where = str(project.root / "tasks/toy") if has_tasks else "gone"
    manifest.write_text(manifest.read_text().replace('"tasks": "toy"', f'"tasks": "{where}"'))
    untold = {} if has_tasks else {"not_fixed": "tests_failed", "broke_tests": "tests_failed"}
    for old, new in zip(
        with_diagnoses(Run.load(tmp_path / "old")).trials, project.stored().trials, strict=True
    ):
        assert (old.cause, old.astray, old.counts) == (
            untold.get(new.cause, new.cause),
            new.astray,
            new.counts,
        )
