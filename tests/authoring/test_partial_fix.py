"""Flagging a mined task whose hidden tests pass with only a part of its fix."""

import json

import pytest

from scaffoldbench.authoring.git_history import Repository
from scaffoldbench.authoring.mine.candidate import candidate_from
from scaffoldbench.authoring.mine.fairness.partial_fix import weak_test_flags
from tests.support.cli import scaffoldbench
from tests.support.projects import Project

GAP = "\n" * 9


def check(name):
    return f"def {name}(n):\n    if n < 0:\n        raise ValueError(n)\n    return n\n"


def unchecked(name):
    return f"def {name}(n):\n    return n\n"


def history(tmp_path, fixed):
    start = {"shop.py": unchecked("price") + GAP + unchecked("count")}
    test = "import shop\ntry:\n    shop.price(-1)\nexcept ValueError:\n    exit()\nassert 1 == 2\n"
    return Project(start, {"shop.py": fixed, "test_shop.py": test}).history(tmp_path / "shop").path


def test_comments_are_no_part_of_the_fix_and_cost_no_run(tmp_path):
    fixed = (
        check("price") + GAP + unchecked("count").replace(":\n", ':\n    "Text."\n    # One.\n    # Two.\n')
    )
    repository = Repository(history(tmp_path, fixed))
    candidate = candidate_from(next(repository.history("HEAD", None)), repository, max_lines=500)
    assert weak_test_flags(candidate, lambda _: pytest.fail("the tests were run")) == []


@pytest.mark.bubblewrap
def test_a_fix_of_two_functions_with_a_test_of_one_is_flagged(tmp_path):
    repo = history(tmp_path, check("price") + GAP + check("count"))
    options = ("--test-command", "python3 test_shop.py", "--runner", "local", "--repeats", 2, "--json")
    done = scaffoldbench("tasks", "mine", repo, "--out", tmp_path / "out", *options)
    (flags,) = [entry["flags"] for entry in json.loads(done.stdout)["commits"] if entry["task"]]
    assert flags == ["has weak tests: they pass without 2 of 4 new lines, in shop.py"]
