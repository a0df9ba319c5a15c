"""The suites that ship. Checking all of them takes minutes: `scaffoldbench tasks check bundled`."""

from pathlib import Path

import pytest

from scaffoldbench.authoring.check import check_task
from scaffoldbench.files import read_json_lines
from scaffoldbench.grading.choose import run_hidden_tests
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.patches import changed_paths, split_patch
from tests.support.sandboxes import environments

OTHER_FIXES = Path(__file__).parents[2] / "benchmarks" / "other_fixes"


@pytest.fixture(scope="module")
def bundled():
    return {task.id: task for task in load_tasks("bundled")}


def other_fixes(kind):
    rows = (row for _, row in read_json_lines(OTHER_FIXES / f"{kind}.jsonl"))
    return {row["instance_id"]: row["model_patch"].encode() for row in rows}


def test_the_starter_suite_is_six_of_them_on_one_layer(bundled):
    starter = load_tasks("starter")
    assert len(starter) == 6
    assert all(task.hash == bundled[task.id].hash and task.pass_to_pass for task in starter)
    assert len({task.recipe.pip for task in bundled.values()} - {()}) == 1


def test_the_suite_is_as_varied_as_the_docs_say(bundled):
    fixed = [changed_paths(task.gold_patch) for task in bundled.values()]
    assert len(bundled) == 21
    assert len({task.repo for task in bundled.values()}) == 9
    assert sum(len(paths) > 1 for paths in fixed) == 6
    assert {Path(path).suffix for paths in fixed for path in paths} == {".py", ".c", ".js"}
    assert [task.id for task in load_tasks("long")] == [
        t.id for t in bundled.values() if t.origin == "seeded"
    ]


def test_each_task_is_labelled_and_keeps_its_fix_to_itself(bundled):
    for task in bundled.values():
        assert all([task.repo, task.category, task.difficulty])
        assert task.origin == ("seeded" if task.recipe.seed_patch else "historical")
        added = (
            line[1:].strip() for c in split_patch(task.gold_patch) for line in c.edits if line[:1] == b"+"
        )
        assert not [line for line in added if len(line) > 15 and line.decode() in task.statement]
    assert other_fixes("right").keys() == other_fixes("wrong").keys() == bundled.keys()


@pytest.mark.docker
@pytest.mark.parametrize("name", ["cachetools-stale-overwrite", "sqlparse-regressions"])
@pytest.mark.slow
def test_hidden_tests_accept_another_right_fix_and_refuse_a_wrong_one(bundled, name):
    task = bundled[name]
    environment = environments("docker").prepare(task.recipe)
    check = check_task(task, environment, repeats=1)
    assert (check.status, check.notes) == ("sound", [])
    assert run_hidden_tests(task, other_fixes("right")[name], environment, network=False).resolved
    assert not run_hidden_tests(task, other_fixes("wrong")[name], environment, network=False).resolved
