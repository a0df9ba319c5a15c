from contextlib import closing

import pytest

from scaffoldbench.record.events import Call, ToolRun
from scaffoldbench.reference.models import Nothing, Reference
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task
from tests.support.agents import play
from tests.support.sandboxes import environment_with

EDITORS = {
    "bash": None,
    "str_replace": "str_replace",
    "search_replace": "search_replace",
    "whole_file": "write_file",
}
FILES = {
    "repeats.py": "def twice():\n" + "    step('once more')\n\n" * 200,
    "windows.txt": b"one\r\ntwo\r\nthree",
    "latin.py": b"# caf\xe9\nx = 1\n",
    "docs/title.rst": "Changes\n=======\n\n```\n>>>>>>> REPLACE\n",
    "gone.py": "old = 1\n",
    "moved.py": "kept = 1\n",
    "script.sh": "echo\n",
    "ending.txt": b"caf\xe9 'a\\b' 100%\r\nend",
}
EDITABLE = r"""
sed -i '2s/once/first/; 200s/once/twice/; 208d; $a done()' repeats.py
sed -i s/two/2/ windows.txt; sed -i 's/x = 1/x = 2/' latin.py; sed -i s/Changes/History/ docs/title.rst
mkdir new; echo 'made = 1' > 'new/a file.py'; touch new/__init__.py
"""
BEYOND_EDITING = r"""
rm gone.py; mv moved.py here.py; chmod +x script.sh; ln -s here.py link
printf '\0\1' > blob; printf '\r\n' >> ending.txt
"""


@pytest.fixture(scope="module")
def environment():
    return environment_with(FILES)


def diff(sandbox):
    return sandbox.run("git add -A && git diff --cached --binary HEAD", timeout=60).output


def task_made_by(environment, script):
    with closing(environment.start()) as sandbox:
        assert sandbox.run(f"set -e\n{script}", timeout=60).ok
        return Task("made", "It is wrong.", Recipe(), CommandTests("true"), diff(sandbox))


def solved(environment, task, scaffold, **options):
    with closing(environment.start()) as sandbox:
        outcome = play(sandbox, scaffold, model=Reference(task, sandbox), **options)
        assert (outcome.end.stop, diff(sandbox)) == ("done", task.gold_patch)
    return outcome


@pytest.mark.parametrize(("scaffold", "editor"), EDITORS.items())
def test_it_edits_through_the_scaffolds_own_tool(environment, scaffold, editor):
    runs = solved(environment, task_made_by(environment, EDITABLE), scaffold).trace.all(ToolRun)
    assert [run.call for run in runs if run.is_error] == []
    assert any("git apply" in str(run.call.arguments) for run in runs) == (editor is None)
    assert len({run.path for run in runs if run.call.name == editor}) >= (4 if editor else 0)


@pytest.mark.parametrize("scaffold", EDITORS)
def test_the_shell_makes_what_no_edit_can(environment, scaffold):
    outcome = solved(environment, task_made_by(environment, BEYOND_EDITING), scaffold)
    assert [result.text for result in outcome.results if result.is_error] == []


@pytest.mark.parametrize("compaction", ["fifo", "state"])
def test_compaction_does_not_put_it_off(environment, compaction):
    task = task_made_by(environment, EDITABLE)
    assert solved(environment, task, "str_replace", compaction=compaction, window=2500).counts["compactions"]


def test_it_plans_delegates_and_loads_deferred_tools(environment, tmp_path):
    scaffold = tmp_path / "all.toml"
    scaffold.write_text(
        'extends = "skills"\nplanning = true\nsubagent = true\ndeferral.keep = ["task", "skill"]'
    )
    outcome = solved(environment, task_made_by(environment, EDITABLE), scaffold)
    assert {"subagents", "tool_searches", "skill.reproduce", "edits.str_replace"} <= set(outcome.counts)
    assert outcome.notes("planning_ended")[0].details["with_plan"]


def test_nothing_changes_nothing_and_its_tokens_are_labelled_estimates(environment):
    with closing(environment.start()) as sandbox:
        outcome = play(sandbox, "bash", model=Nothing())
        assert (diff(sandbox), outcome.ledger.cost_usd) == (b"", 0)
    assert outcome.ledger.usage.input > 0
    assert outcome.trace.all(Call)[0].bill.estimated
