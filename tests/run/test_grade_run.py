import json

import pytest

from scaffoldbench.record.folder import Run
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import StandIn
from tests.support.toy import ToyProject, look_then_fix


@pytest.fixture
def project(tmp_path):
    """A finished run in which the hidden test of t1 is wrong."""
    project = ToyProject(tmp_path)
    project.expect_answer("t1", 43)
    with StandIn(look_then_fix):
        project.run_here()
    return project


def grade(project, *arguments, **options):
    return scaffoldbench("grade", *arguments, cwd=project.root, **options)


def files(run, name):
    return {path: path.read_bytes() for path in run.rglob(name)}


def test_a_run_is_graded_in_place_with_no_key_and_keeps_its_tokens_and_traces(project):
    [before], traces = project.report()["arms"], files(project.out, "trace.jsonl")
    project.expect_answer("t1", 42)
    grade(project, project.out)
    report = project.report()
    [after] = report["arms"]
    assert (before["resolved"], after["resolved"], after["trials"]) == (1, 2, 2)
    assert all(after[key] == before[key] for key in ("arm_id", "usage", "cost_usd", "mean_steps"))
    assert report["spent_usd"] == pytest.approx(before["cost_usd"])
    assert files(project.out, "trace.jsonl") == traces
    with StandIn(look_then_fix) as server:
        project.run_here()
    assert server.served == []


def test_selected_tasks_alone_are_graded(project):
    for task, answer in (("t0", 43), ("t1", 42)):
        project.expect_answer(task, answer)
    grade(project, project.out, "--ids", "t1")
    assert list(project.verdicts().values()) == [True, True]


def test_a_fault_while_grading_again_keeps_the_verdicts(project):
    verdicts = project.verdicts()
    for patch in project.out.rglob("patch.diff"):
        (patch.parent / "test_output.txt").unlink()
        (patch.parent / "test_output.txt").mkdir()
    assert "got no new verdict" in grade(project, project.out, expect=3).stderr
    assert project.verdicts() == verdicts


def test_grading_never_passes_old_trials_off_as_those_of_a_new_statement(project):
    project.write("tasks/toy/t1/problem_statement.md", "Task t1, reworded.")
    project.expect_answer("t1", 42)
    assert "statement of t1 changed too" in grade(project, project.out).stderr
    assert list(project.verdicts().values()) == [True, True]
    with StandIn(look_then_fix) as server:
        project.run_here()
    assert len(server.served) == 3


def test_predictions_never_overwrite_another_runs_record(project):
    before = files(project.out, "*.json*")
    said = grade(project, "--tasks", "toy", "--predictions", "gold", "--out", project.out, expect=2).stderr
    assert f"scaffoldbench grade {project.out}" in said
    assert files(project.out, "*.json*") == before


def test_imported_trajectories_are_graded_and_one_with_no_patch_fails(tmp_path):
    project = ToyProject(tmp_path)
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    for task, status in (("t0", "Submitted"), ("t1", "LimitsExceeded")):
        reply = {
            "role": "assistant",
            "content": "Done.",
            "extra": {"response": {"usage": usage, "model": "m"}},
        }
        trajectory = {
            "trajectory_format": "mini-swe-agent-1.1",
            "instance_id": task,
            "info": {"exit_status": status, "submission": (tmp_path / "tasks/toy/t0/gold.patch").read_text()},
            "messages": [{"role": "system", "content": "Go."}, {"role": "user", "content": "Fix it."}, reply],
        }
        project.write(f"theirs/{task}.traj.json", json.dumps(trajectory))
    scaffoldbench("import", "theirs", "--out", project.out, cwd=tmp_path)
    assert "--tasks" in grade(project, project.out, expect=2).stderr
    grade(project, project.out, "--tasks", "toy")
    run = Run.load(project.out)
    assert sorted((t.task_id, t.resolved, t.usage.total) for t in run.trials) == [
        ("t0", True, 110),
        ("t1", False, 110),
    ]
    assert all(run.trace(trial) for trial in run.trials)
    grade(project, project.out)  # which now knows its tasks


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name a RUN"),
        (("--tasks", "toy", "--predictions", "gold"), "Name a RUN"),
        (("table", "--predictions", "gold"), "Remove --predictions"),
        (("table", "--tasks", "toy"), "holds no patch"),
        (("nowhere",), "not a run folder"),
    ],
)
def test_bad_input_is_refused(tmp_path, arguments, message):
    project = ToyProject(tmp_path)
    make_run(tmp_path / "table", {"a": "1 0"})
    assert message in grade(project, *arguments, expect=2).stderr
