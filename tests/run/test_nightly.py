import shlex
from pathlib import Path

import yaml

from scaffoldbench.analysis.baseline import baseline_of
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.nightly_history import history_file, load_history
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.record.folder import Run
from scaffoldbench.task.load import load_tasks
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import Say, StandIn
from tests.support.toy import SONNET, ToyProject

ROOT = Path(__file__).parents[2]
BROKEN_TOOL = '''
def str_replace(workspace, path: str, old_str: str, new_str: str, replace_all: bool = False) -> str:
    """Replace text in a file."""
    return "Done."
'''


def lab_with(root, experiment, tasks):
    project = ToyProject(root, tasks)
    project.write("evals/nightly.toml", f'tasks = "toy"\n{experiment}')
    return project


def nightly(project, *options, expect=0):
    return scaffoldbench("nightly", *options, cwd=project.root, expect=expect)


def break_the_edit_tool(project):
    project.write("scaffolds/broken.py", BROKEN_TOOL)
    project.write(
        "scaffolds/str_replace.toml",
        'extends = "str_replace"\n[tools.str_replace]\nuse = "broken.py:str_replace"\n',
    )


def history(project):
    return load_history(history_file("nightly", project.root / "results"))


def edit_then_stop(seen):
    edit = ("str_replace", {"path": "answer.txt", "old_str": "41", "new_str": "42"})
    return Say("Done.") if seen.turn else Say(calls=[edit])


def test_with_no_key_and_no_baseline_it_passes_until_an_edit_tool_breaks(tmp_path):
    project = lab_with(tmp_path, 'scaffolds = ["bash", "str_replace"]', tasks=2)
    text = nightly(project).stdout
    assert "There is no baseline at results/baselines/nightly.json yet" in text
    assert "Gate passed" in text
    break_the_edit_tool(project)
    text = nightly(project, expect=1).stdout
    assert "str_replace: solve rate fell from 100.0% to 0.0%. Culprits: t0, t1." in text
    assert "scaffoldbench baseline" not in text
    good, bad = history(project)
    assert (good.status, bad.status) == ("passed", "regressed")
    assert [arm.pass_at_1.value for arm in bad.arms] == [1, 0]
    assert "Culprits: t0, t1." in (tmp_path / bad.run / "gate.md").read_text()


def test_a_real_models_nights_from_the_first_to_one_that_stops_early(tmp_path):
    project = lab_with(tmp_path, 'scaffolds = ["str_replace"]\n[early_stop]', tasks=14)
    with StandIn(edit_then_stop):
        first = nightly(project, "--model", SONNET).stdout
        assert "nothing was gated" in first
        (command,) = (line for line in first.splitlines() if line.startswith("scaffoldbench baseline"))
        scaffoldbench(*shlex.split(command)[1:], cwd=tmp_path)
        break_the_edit_tool(project)
        second = nightly(project, "--model", SONNET, "--workers", 1, expect=1).stdout
    assert "Stopped early, after 8 of 14 tasks: `str_replace` is worse than its baseline." in second
    assert "Gate failed" in second
    assert [night.status for night in history(project)] == ["no_baseline", "regressed"]
    assert len(Run.load(tmp_path / history(project)[1].run).trials) < 14

    assert "its baseline is a real model's" in nightly(project, expect=2).stderr
    assert len(history(project)) == 2


def test_the_workflow_fails_without_its_key_or_its_baseline_before_anything_runs(tmp_path):
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
    (step,) = (step for step in workflow["jobs"]["gate"]["steps"] if "env" in step)
    program, *arguments = shlex.split(step["run"].partition("--out")[0])
    assert program == "scaffoldbench"
    assert "There is no baseline" in scaffoldbench(*arguments, cwd=tmp_path, expect=2).stderr
    make_run(tmp_path / "old", {"bash": "1"})
    scaffoldbench("baseline", "old", "--out", "results/baselines/nightly.json", cwd=tmp_path)
    unset_secret = dict.fromkeys(step["env"], "")
    assert "ANTHROPIC_API_KEY" in scaffoldbench(*arguments, cwd=tmp_path, env=unset_secret, expect=2).stderr


def test_the_shipped_experiment_is_large_enough_to_see_a_real_model_lose_two_tasks(tmp_path):
    experiment = load_experiment(ROOT / "evals/nightly.toml")
    solved = ["1" * experiment.k] * len(load_tasks(experiment.tasks))
    good = dict.fromkeys(experiment.scaffolds, " ".join(solved))
    broken = good | {"str_replace": " ".join(["0" * experiment.k] * 2 + solved[2:])}
    baseline = baseline_of([make_run(tmp_path / "old", good)])
    assert gate(make_run(tmp_path / "new", broken), baseline, experiment.gate).status == "regressed"
