"""An upgrade alone costs nothing, loses nothing, and mixes no behaviours."""

import json
import shutil
from pathlib import Path

import pytest

from scaffoldbench import InputError, Interrupted
from scaffoldbench.experiment import released
from scaffoldbench.experiment.behaviour import VERSIONS
from tests.release.test_format1 import GATE, script
from tests.support.cli import scaffoldbench

FORMAT_1 = Path(__file__).parents[1] / "release" / "format1"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(params=["scaffold.system: changed", "behaviour.loop: 1 -> 2"])
def upgrade(request, built_in, monkeypatch):
    """Call it to upgrade. It returns what the user should be told."""

    def upgrade():
        if request.param.startswith("scaffold"):
            edit(built_in / "scaffolds/bash.toml", "You are a software", "You are a careful software")
        else:
            monkeypatch.setitem(VERSIONS, "loop", 2)
        return request.param

    return upgrade


@pytest.fixture
def old(project, server):
    """The project and the run that release 0.1.0 made."""
    shutil.copytree(FORMAT_1, project.root, dirs_exist_ok=True)
    project.skip_gold_checks()
    project.out, server.script = project.root / "results/run", script
    return project


@pytest.fixture(params=["format 1", "format 2"])
def finished(request, project, built_in, resume):
    """A finished run with a built-in scaffold, and one of the user's that extends one."""
    if request.param == "format 1":
        return request.getfixturevalue("old")
    project.write("scaffolds/ours.toml", 'extends = "bash"\npadding = 1\n')
    project.experiment('scaffolds = ["repomap", "ours"]')
    resume()
    return project


def test_a_finished_run_keeps_its_scores_and_an_unfinished_one_is_refused(finished, upgrade, resume):
    report, change = finished.report(), upgrade()
    files = [(finished.out / name).read_bytes() for name in ("run.json", "trials.jsonl")]
    with pytest.raises(InputError) as refusal:
        resume(k=2)
    for words in (change, "still needs 2 trials", "the release that began it (0.", "a new --out"):
        assert words in str(refusal.value)
    assert [(finished.out / name).read_bytes() for name in ("run.json", "trials.jsonl")] == files
    for _ in range(2):
        calls, said = resume()
        assert (calls, change in said, "stored trials are kept" in said) == (0, True, True)
    assert finished.report() == report


def test_after_an_upgrade_tests_can_be_corrected_and_arms_added(finished, upgrade, resume):
    upgrade()
    resume()
    finished.expect_answer("t0", 43)
    assert resume()[0] == 0
    assert not any(resolved for (task, *_), resolved in finished.verdicts().items() if task == "t0")
    before = len(finished.verdicts())
    assert resume(scaffolds=["str_replace"], compactions=["none"])[0] == 6
    assert len(finished.verdicts()) == before + 2


def test_the_users_own_change_runs_again_beside_an_upgrade(finished, upgrade, resume):
    upgrade()
    edit(finished.root / "scaffolds/ours.toml", "padding = 1", "padding = 2")
    calls, said = resume()
    assert "scaffold.padding: 1 -> 2" in said
    assert calls == 3 * len(finished.verdicts()) / 2  # one scaffold of the two


def test_an_arm_with_no_finished_trial_starts_afresh(project, server, upgrade, resume):
    server.faults = lambda _: 401
    with pytest.raises(Interrupted):
        resume()
    server.faults = {}
    upgrade()
    assert (resume()[0], list(project.verdicts().values())) == (6, [True, True])


def test_a_limit_that_a_built_in_experiment_gains_is_an_upgrade(project, built_in, resume):
    (project.root / "evals/smoke.toml").unlink()
    resume(tasks="toy")
    edit(built_in / "evals/smoke.toml", "k = 2", "k = 2\nlimits.max_steps = 50")
    assert resume(tasks="toy")[0] == 0
    assert resume(tasks="toy", limits={"max_steps": 40})[0] == 12


def test_in_a_clone_an_edit_to_a_built_in_is_the_users_and_a_pull_is_an_upgrade(
    project, built_in, resume, monkeypatch
):
    shutil.copytree(project.root, built_in, dirs_exist_ok=True)
    project.root = built_in
    resume()
    bash = built_in / "scaffolds/bash.toml"
    edit(bash, "You are a software", "You are a careful software")
    pulled = {**released._hashes(), "scaffolds/bash.toml": [released.file_hash(bash)]}
    monkeypatch.setattr(released, "_hashes", lambda: pulled)
    assert resume()[0] == 0
    edit(bash, "careful", "quick")
    assert resume()[0] == 6


def test_a_baseline_outlives_an_upgrade(old, upgrade, resume):
    change = upgrade()
    old.out = old.root / "new"
    resume()
    gate = json.loads(scaffoldbench("gate", old.out, *GATE).stdout)
    assert [(arm["status"], arm["tasks"], change in str(arm["differences"])) for arm in gate["arms"]] == [
        ("passed", 2, True)
    ] * 4


@pytest.mark.parametrize(
    ("file", "was", "now", "trials"),
    [
        ("scaffolds/ours.toml", "padding = 1\n", "", 4),
        ("scaffolds/ours.py", "Name a file.", "Which file?", 4),
        ("scaffolds/notes.md", "whole", "natural", 4),
        ("recent.py", "-2 *", "-4 *", 4),
        ("evals/smoke.toml", "max_steps = 20", "", 8),
        ("evals/smoke.toml", "price=2/10", "price=1/1", 0),
    ],
)
def test_the_users_changes_to_a_run_of_format_1_are_told_apart(old, resume, file, was, now, trials):
    edit(old.root / file, was, now)
    assert (resume()[0], len(old.verdicts())) == (3 * trials, 8)


@pytest.mark.parametrize(
    ("file", "was", "now"), [("problem_statement.md", " is wrong.", ""), ("repo/answer.txt", "41", "41\n")]
)
def test_a_changed_task_of_format_1_is_noticed(old, resume, file, was, now):
    edit(old.root / "tasks/toy/t1" / file, was, now)
    with pytest.raises(InputError, match="still needs 1 trial, but an upgrade"):
        resume()


def test_a_new_argument_is_an_upgrade_even_of_a_tool_that_the_user_reworded(old, resume):
    with (old.root / "scaffolds/ours.toml").open("a") as file:
        file.write('\n[tools.bash]\nparameters.command = "The command to run."\n')
    assert resume()[0] == 0


def test_a_test_of_format_1_is_corrected_with_no_model_call(old, resume):
    # An environment's id depends on the machine, so the stored run is given this one's.
    old.out = old.root / "here"
    resume(models=["nothing"], scaffolds=["bash"], compactions=["none"])
    image = old.stored().manifest.tasks[0].image_id
    old.out = old.root / "results/run"
    edit(old.out / "run.json", old.stored().manifest.tasks[0].image_id, image)
    old.expect_answer("t1", 42)
    assert (resume()[0], list(old.verdicts().values())) == (0, [True] * 8)


def test_grading_a_run_of_format_1_notices_a_new_environment(old, resume):
    edit(old.root / "tasks/toy/t1/repo/answer.txt", "41", "41\n")
    assert "environment of t1 changed too" in scaffoldbench("grade", old.out).stderr
    with pytest.raises(InputError, match="still needs 1 trial, but an upgrade"):
        resume()


@pytest.mark.parametrize("first", [None, "grade"])
@pytest.mark.parametrize("as_format_1", [False, True])
def test_reference_is_never_judged_by_an_old_gold_patch(project, resume, first, as_format_1):
    resume(models=["reference"])
    if as_format_1:
        manifest = json.loads((project.out / "run.json").read_text())
        for task in manifest["tasks"]:
            del task["agent_hashes"], task["grading_hashes"]
        (project.out / "run.json").write_text(json.dumps(manifest))
    project.expect_answer("t0", 43)
    edit(project.root / "tasks/toy/t0/gold.patch", "+42", "+43")
    if first:
        assert "used the old gold patch" in scaffoldbench(first, project.out).stderr
    resume(models=["reference"])
    assert list(project.verdicts().values()) == [True, True]


def test_removing_ones_own_tool_description_from_a_run_of_format_1_is_a_change(old, resume):
    manifest = json.loads((old.out / "run.json").read_text())
    manifest["arms"][2]["content"]["scaffold"]["tools"][0]["description"] = "Mine."
    (old.out / "run.json").write_text(json.dumps(manifest))
    assert resume()[0] == 3 * 2
