import pytest

from scaffoldbench.record.events import Start
from scaffoldbench.record.folder import RunWriter
from scaffoldbench.record.manifest import Manifest
from scaffoldbench.record.messages import Request
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import Bill
from scaffoldbench.run.store import RunStore
from scaffoldbench.trial.result import trial_from_trace
from tests.support.cli import scaffoldbench
from tests.support.standin import StandIn
from tests.support.toy import ToyProject, look_then_fix


def test_a_resume_runs_only_what_is_missing_also_with_a_larger_k(tmp_path):
    project = ToyProject(tmp_path)
    project.run()
    first = (project.out / "trials.jsonl").read_bytes()
    project.run()
    assert (project.out / "trials.jsonl").read_bytes() == first
    project.run("-k", 3)
    assert (project.out / "trials.jsonl").read_bytes().startswith(first)
    assert len(project.stored().lines) == 6
    assert project.report()["arms"][0]["pass_hat_k"] == {"1": 1, "2": 1, "3": 1}


def test_a_changed_limit_or_task_reuses_nothing_and_its_spend_is_still_counted(tmp_path):
    project = ToyProject(tmp_path)
    with StandIn(look_then_fix) as server:
        project.run_here(limits={"max_steps": 1})
        assert set(project.verdicts().values()) == {False}
        project.run_here(limits={"max_steps": 5})
        assert list(project.verdicts().values()) == [True, True]
        project.write("tasks/toy/t1/problem_statement.md", "Task t1, reworded.")
        assert "statement of t1. 1 finished trial will stop counting" in project.run_here(
            limits={"max_steps": 5}
        )
    run = project.stored()
    assert (len(server.served), len(run.lines), len(run.trials)) == (2 + 6 + 3, 5, 2)
    assert run.spent_usd == pytest.approx(sum(line.cost_usd for line in run.lines))


def test_another_arm_joins_those_in_the_folder(tmp_path):
    project = ToyProject(tmp_path, tasks=1)
    project.run("--model", "reference")
    project.run("--model", "nothing")
    assert project.verdicts() == {("t0", "bash@reference", 0): True, ("t0", "bash@nothing", 0): False}


def test_a_torn_last_line_costs_a_grading_and_no_model_call(tmp_path):
    project = ToyProject(tmp_path)
    with StandIn(look_then_fix) as server:
        project.run_here()
        spent, calls = project.stored().spent_usd, len(server.served)
        trials = project.out / "trials.jsonl"
        trials.write_bytes(trials.read_bytes()[:-40])
        assert len(project.stored().trials) == 1
        project.run_here()
    assert len(server.served) == calls
    assert list(project.verdicts().values()) == [True, True]
    assert project.stored().spent_usd == pytest.approx(spent)


def test_a_second_process_is_turned_away(tmp_path):
    project = ToyProject(tmp_path)
    with RunWriter(project.out):
        assert "Another process is writing" in project.run(expect=2).stderr
    project.run()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    project = ToyProject(tmp_path)
    project.write("out/notes.txt", "mine")
    assert "not a run folder" in project.run(expect=2).stderr
    assert [path.name for path in project.out.iterdir()] == ["notes.txt"]


def test_without_out_a_run_gets_a_new_folder_and_says_how_to_resume(tmp_path):
    ToyProject(tmp_path, tasks=1)
    said = scaffoldbench("run", cwd=tmp_path).stderr + scaffoldbench("run", cwd=tmp_path).stderr
    folders = list((tmp_path / "results").iterdir())
    assert len(folders) == 2
    assert all(f"--out results/{folder.name}" in said for folder in folders)


def test_a_resume_counts_the_known_part_of_a_spend_that_is_unknown_as_a_whole(tmp_path):
    trace = TraceWriter()
    trace.write(Start(task_id="t", arm_id="a", attempt=0))
    for role, cost in (("agent", 2.5), ("summariser", None)):
        trace.call(role, "model", Request(messages=()), Bill(cost_usd=cost), error="cut")
    with RunWriter(tmp_path) as writer:
        store = RunStore(writer, Manifest(name="run", arms=(), tasks=()))
        store.add(trial := trial_from_trace(trace.so_far(), "a", None))
        store.add(trial.without_spend())
    assert (trial.spent_usd, store.as_run().known_spend_usd) == (None, 2.5)


def test_an_early_stop_stands_until_the_whole_plan_is_graded(tmp_path):
    project = ToyProject(tmp_path, tasks=14, workers=1, graders=1)
    project.experiment('models = ["reference", "nothing"]\n[early_stop]')
    project.run()
    stopped = project.stored().manifest.stopped_early
    project.experiment('models = ["reference", "nothing"]')
    project.run("--ids", stopped["task_ids"][0])
    assert project.stored().manifest.stopped_early == stopped
    project.run()
    assert project.stored().manifest.stopped_early is None
