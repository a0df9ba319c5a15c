"""An arm's id and a task's hashes follow behaviour, and nothing else."""

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench import lookup
from scaffoldbench.experiment.behaviour import VERSIONS
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.resume.tasks import changed_keys
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task
from scaffoldbench.user_code import without_comments
from tests.support.toy import SONNET, ToyProject

_PRINT_IDS = """
import scaffoldbench
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.task.rows import LocatedRow
from scaffoldbench.task.swebench import tasks_from_rows

options = {
    "scaffolds": ["bash", "str_replace", "search_replace", "repomap", "rules", "mine"],
    "compactions": ["none", "mask"],
    "models": ["anthropic/claude-sonnet-5-5"],
}
plan = Plan.of(load_experiment(None, options))
row = {"instance_id": "a", "problem_statement": "b", "FAIL_TO_PASS": [], "PASS_TO_PASS": []}
tasks = [*plan.tasks, *tasks_from_rows([LocatedRow("", row)])]
print(scaffoldbench.__file__, *(arm.info.id for arm in plan.arms), *(task.hash for task in tasks))
"""
_TOOL = 'def hello(workspace):\n    return """a\n\n# b"""\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = ToyProject(tmp_path / "project")
    project.write("scaffolds/mine.toml", 'extends = "bash"\n[tools.hello]\nuse = "hello.py:hello"')
    project.write("scaffolds/hello.py", _TOOL)
    monkeypatch.chdir(project.root)
    return project


def ids(**overrides):
    return [arm.info.id for arm in Plan.of(load_experiment(None, overrides)).arms]


def test_comments_new_options_and_test_defaults_in_the_engine_change_no_id(project, tmp_path):
    clone = tmp_path / "clone"
    for folder in ("src", "scaffolds", "runners"):
        shutil.copytree(
            lookup.builtin_root() / folder, clone / folder, ignore=shutil.ignore_patterns("*.pyc")
        )

    def printed():
        env = {**os.environ, "PYTHONPATH": str(clone / "src")}
        file, *hashes = subprocess.check_output(
            [sys.executable, "-c", _PRINT_IDS], env=env, text=True
        ).split()
        assert file.startswith(str(clone))
        return hashes

    def edit(name, old, new):
        path = clone / "src/scaffoldbench" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    before = printed()
    for path in (path for root in (clone, project.root / "scaffolds") for path in root.rglob("*")):
        if path.suffix in (".py", ".toml"):
            path.write_text(f"# A comment.\n\n{path.read_text()}\n# Another.\n")
    edit("record/manifest.py", "    max_steps:", "    new_limit: int = 3\n    max_steps:")
    edit("context/output_filter.py", "    mode:", "    new_option: bool = True\n    mode:")
    edit("context/strategies/trigger.py", "    on:", "    new_parameter: int = 1\n    on:")
    edit("model/settings.py", "    window:", "    new_setting: int = 1\n    window:")
    edit("grading/command.py", "DEFAULT_SECONDS = 600", "DEFAULT_SECONDS = 900")
    edit("task/swebench.py", "activate testbed", "activate testbed; true")
    assert printed() == before
    edit("model/settings.py", "32_000", "600")
    assert [old == new for old, new in zip(before, printed(), strict=True)] == [False] * 12 + [True] * 3


def test_a_parts_version_changes_the_ids_of_the_arms_that_use_it(project, monkeypatch):
    options = {"scaffolds": ["bash", "repomap"], "compactions": ["none", "mask"]}
    before = ids(**options)
    for part, changed in {
        "loop": [0, 1, 2, 3],
        "model.reference": [0, 1, 2, 3],
        "model.openai": [],
        "tools.grep": [2, 3],
        "features.repomap": [2, 3],
        "compaction.mask": [1, 3],
    }.items():
        with monkeypatch.context() as patch:
            patch.setitem(VERSIONS, part, 99)
            assert [i for i, arm_id in enumerate(ids(**options)) if arm_id != before[i]] == changed, part


def test_prices_and_defaults_that_are_spelled_out_change_no_id(project):
    plain = ids(models=[f"{SONNET}:effort=low"], compactions=["mask"])
    assert plain == ids(
        models=[f"{SONNET}:price=1/2:cache=5m:effort=low"],
        scaffolds=["bash:output.max_tokens=4000"],
        compactions=["mask:keep=10"],
        limits={"max_seconds": 1800},
    )
    assert plain != ids(models=[f"{SONNET}:effort=high"], compactions=["mask"])


def test_a_users_code_counts_without_its_comments(project):
    before = ids(scaffolds=["mine"])
    project.write("scaffolds/hello.py", f"# Says hello.\r\n\n{_TOOL.replace(':', ':  # why', 1)}")
    assert ids(scaffolds=["mine"]) == before
    for changed in (_TOOL.replace("# b", "# c"), _TOOL.replace("a\n\n", "a\n")):  # inside a string
        project.write("scaffolds/hello.py", changed)
        assert ids(scaffolds=["mine"]) != before


@pytest.mark.filterwarnings("ignore:invalid escape")
@given(st.text("ab#'\"\\ \n\r\t():=", max_size=30))
def test_removing_comments_keeps_what_code_means(text):
    stripped = without_comments(text.encode())
    try:
        tree = ast.dump(ast.parse(text.encode()))
    except SyntaxError:
        return
    assert ast.dump(ast.parse(stripped)) == tree


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({"statement": "Other."}, (["statement"], [])),
        ({"recipe": Recipe(image="b")}, (["environment"], [])),
        ({"test_patch": b"x"}, ([], ["test_patch"])),
        ({"gold_patch": b"x"}, ([], ["gold_patch"])),
        ({"pass_to_pass": ("a",)}, ([], ["pass_to_pass"])),
        ({"tests": CommandTests("false", 5)}, ([], ["tests", "timeout"])),
        ({"tests": CommandTests("true", 600), "difficulty": "hard"}, ([], [])),
    ],
)
def test_what_the_agent_sees_and_how_it_is_graded_have_separate_hashes(change, keys):
    task = Task("t", "Wrong.", Recipe(image="a"), CommandTests("true"))
    changed = replace(task, **change)
    assert changed_keys(task.info(), changed.info()) == keys
    assert (changed.hash != task.hash) == any(keys)
