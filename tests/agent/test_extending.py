"""The examples in docs/extending.md, exactly as they are printed."""

import re
import shlex

import pytest

from scaffoldbench.lookup import builtin_root
from tests.support.agents import call, play
from tests.support.toy import ToyProject

PAGE = (builtin_root() / "docs/extending.md").read_text()
FILES = dict(re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
SCAFFOLD_COMMAND, COMPACTION_COMMAND, VERIFIER_COMMAND = re.findall(r"```sh\nscaffoldbench run (.*)\n", PAGE)


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = ToyProject(tmp_path, tasks=1)
    for name, text in FILES.items():
        project.write(name, text)
    monkeypatch.chdir(tmp_path)
    return project


def test_a_scaffold_with_its_own_tool_takes_under_30_lines(project, sandbox):
    assert (FILES["scaffolds/outline.py"] + FILES["scaffolds/outlined.toml"]).count("\n") < 30
    outcome = play(
        sandbox, "outlined", *(call("outline", path=p) for p in ("shop/cart.py", "AGENTS.md", "gone"))
    )
    assert outcome.results[0].text == "4: def count(prices):\n8: def total(prices):"
    assert [result.is_error for result in outcome.results] == [False, True, True]


def test_the_hook(project, local):
    edit = {"path": "shop/cart.py", "old_str": " + 1", "new_str": ""}
    script = [
        call("str_replace", **edit),
        call("read_file", path="shop/cart.py"),
        call("str_replace", **edit),
    ]
    refused, _, edited = play(local, "careful", *script).results
    assert (refused.text, edited.is_error) == ("Refused: read shop/cart.py before you edit it.", False)


def test_the_commands(project):
    project.write("tasks/toy/t0/problem_statement.md", "The answer is wrong. " * 400)
    project.run(*shlex.split(SCAFFOLD_COMMAND), *shlex.split(COMPACTION_COMMAND))
    trials = project.stored().trials
    assert [trial.resolved for trial in trials] == [True] * 4
    assert all(("compactions" in trial.counts) == ("recent" in trial.arm) for trial in trials)


def test_the_verifier(project):
    for lines, verdict in (("80", (True, "")), ("3", (False, "the patch has more than 3 lines"))):
        project.run(*shlex.split(VERIFIER_COMMAND.replace("starter", "toy").replace("80", lines)))
        assert [(trial.resolved, trial.reason) for trial in project.stored().trials] == [verdict]
