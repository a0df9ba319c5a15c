"""A task that no trial solved is checked with its gold fix."""

import pytest

from scaffoldbench.errors import Interrupted
from tests.support.standin import Say, StandIn
from tests.support.toy import ToyProject, task_of

OTHER_FIX = ("bash", {"command": "echo 42 >> answer.txt"})


def fix_t0(seen):
    return Say(calls=[OTHER_FIX]) if seen.turn == 0 and task_of(seen) == "t0" else Say("Done.")


def broken_machine(tmp_path, **options):
    """Its tests fail, in the usual way, until the file `mended` exists."""
    command = f"test -e {tmp_path}/mended && bash hidden.sh"
    project = ToyProject(tmp_path, test_command=command, **options)
    return project, project.without_bubblewrap()


def test_if_gold_fails_too_no_trial_counts_and_a_resume_only_grades_them(tmp_path):
    project, env = broken_machine(tmp_path)
    with StandIn(fix_t0) as server:
        assert "the gold fix fails here too" in project.run("-k", 2, env=env, expect=3).stdout
        [arm], calls = project.report()["arms"], len(server.served)
        assert (arm["trials"], arm["infra_errors"]) == (0, 4)
        (tmp_path / "mended").touch()
        project.run("-k", 2, env=env)
    assert len(server.served) == calls
    assert sorted((task, won) for (task, *_), won in project.verdicts().items()) == [
        *[("t0", True)] * 2,
        *[("t1", False)] * 2,
    ]
    assert project.report()["unsolved_tasks"] == ["t1"]
    assert project.report()["spent_usd"] == pytest.approx(project.report()["arms"][0]["cost_usd"])


def test_the_runner_can_turn_the_check_off(tmp_path):
    project, env = broken_machine(tmp_path, check_unsolved=False)
    project.run("--model", "reference", "-k", 1, env=env)
    assert list(project.verdicts().values()) == [False, False]


def test_gold_is_run_once_for_an_unsolved_task_and_a_resume_does_not_repeat_it(tmp_path):
    project = ToyProject(tmp_path, tasks=1, test_command=f"echo >> {tmp_path}/runs; bash hidden.sh")
    for _ in range(2):
        project.run("--model", "nothing", "-k", 3, env=project.without_bubblewrap())
    assert (tmp_path / "runs").read_text() == "\n"


def test_the_gold_fix_itself_is_never_scored_as_a_failure(tmp_path):
    project = ToyProject(tmp_path, tasks=1, test_command="false")
    with pytest.raises(Interrupted, match="the gold fix fails here too"):
        project.run_here(models=["reference"], k=1)
    assert [(trial.status, trial.stop) for trial in project.stored().trials] == [("infra_error", "done")]


def test_the_gold_fixs_edit_in_another_place_is_a_failure(tmp_path):
    project = ToyProject(tmp_path, tasks=1, test_command="head -1 answer.txt | grep -qx 42")
    project.write("tasks/toy/t0/repo/answer.txt", "41\nand\n41\n")
    gold = "--- a/answer.txt\n+++ b/answer.txt\n@@ -1,2 +1,2 @@\n-41\n+42\n and\n"
    project.write("tasks/toy/t0/gold.patch", gold)
    project.write("scaffolds/bash.toml", '[agent]\ncommand = "sed -i 3s/41/42/ answer.txt"')
    project.run_here(models=["nothing"], k=1)
    assert [trial.cause for trial in project.stored().trials] == ["not_fixed"]
