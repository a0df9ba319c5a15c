import shutil
from pathlib import Path

import pytest

from scaffoldbench import run_experiment
from scaffoldbench.errors import InputError
from scaffoldbench.record.annotations import Annotation, annotate, annotations_of
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.run.merge import import_paths
from tests.release.test_format1 import script
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import StandIn
from tests.support.toy import SONNET, ToyProject, look_then_fix


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ToyProject(tmp_path)


def test_shards_and_repeats_become_one_run_that_can_be_resumed(project):
    with StandIn(look_then_fix) as server:
        run_experiment(out="a", select={"ids": ["t0"]}, limits={"max_steps": 1}, quiet=True)  # superseded
        for out, ids, price in (("a", ["t0"], "1/1"), ("b", ["t1"], "1/1"), ("c", [], "2/10")):
            run_experiment(out=out, select={"ids": ids}, models=[f"{SONNET}:price={price}"], quiet=True)
        c = Run.load(Path("c"))
        annotate(c, Annotation(**c.trials[0].key._asdict(), label="odd", note=""))
        scaffoldbench("import", "a", "b", "c", "--out", project.out)
        superseded = Run.load(Path("a")).lines[0]
        for source in "abc":
            shutil.rmtree(source)
        calls = len(server.served)
        run_experiment(out=project.out, k=2, models=[f"{SONNET}:price=2/10"], quiet=True)
    run, [arm] = project.stored(), project.report()["arms"]
    assert len(server.served) == calls
    assert (arm["trials"], arm["missing"], arm["pass_hat_k"]) == (4, 0, {"1": 1, "2": 1})
    prompt, output = (
        server.billed.prompt - superseded.usage.prompt,
        server.billed.output - superseded.usage.output,
    )
    assert arm["cost_usd"] == pytest.approx((2 * prompt + 10 * output) / 1e6)
    assert run.spent_usd == pytest.approx(arm["cost_usd"] + superseded.usage.total / 1e6)  # at a's price
    assert all(run.trace(trial) and run.file(trial, "patch.diff") for trial in run.trials)
    assert [key.attempt for key in annotations_of(run)] == [1]


def test_arms_of_one_name_that_behave_differently_stay_apart(project):
    for out, steps in (("short", 1), ("long", 50)):
        run_experiment(out=out, limits={"max_steps": steps}, quiet=True)
    scaffoldbench("import", "short", "long", "--out", project.out)
    arms = project.report()["arms"]
    assert [(arm["arm"], arm["resolved"]) for arm in arms] == [("bash (short)", 0), ("bash (long)", 2)]


def test_a_run_of_format_1_merges_with_a_new_one(project):
    shutil.copytree(Path(__file__).parents[1] / "release/format1", project.root, dirs_exist_ok=True)
    project.skip_gold_checks()
    with StandIn(script):
        run_experiment(out="new", quiet=True)
    import_paths([Path("results/run"), Path("new")], None, project.out)
    # The tools have changed since, so the old arms and the new ones stay apart.
    assert [(arm["trials"], arm["resolved"]) for arm in project.report()["arms"]] == [(2, 1)] * 8


def test_a_table_joins_a_run(project):
    run_experiment(out="ours", quiet=True)
    project.write("theirs.csv", "task_id,arm,resolved\nt0,theirs,1\nt1,theirs,0\n")
    import_paths([Path("ours"), Path("theirs.csv")], None, project.out)
    assert [(arm["trials"], arm["resolved"]) for arm in project.report()["arms"]] == [(2, 2), (2, 1)]


def test_what_would_mislead_is_refused_and_nothing_is_written(tmp_path):
    def task(name, test):
        hashes = {"agent_hashes": {"statement": "s"}, "grading_hashes": {"test_patch": test}}
        return make_run(tmp_path / name, {"a": "1"}, tasks=[TaskInfo(id="t0", hash=test, **hashes)]).path

    first, out = task("first", "x"), tmp_path / "out"
    merged = import_paths([first, task("second", "x")], None, tmp_path / "merged").path
    stopped = make_run(tmp_path / "stopped", {"a": "1"}, stopped_early={"task_ids": []}).path
    for other, message in (
        (task("other", "y"), r"not the same task.*\(test_patch\).*grade RUN"),
        (shutil.copytree(first, tmp_path / "copy"), "count twice"),
        (merged, "count twice"),
        (stopped, "stopped early"),
    ):
        with pytest.raises(InputError, match=message):
            import_paths([first, other], None, out)
    with pytest.raises(InputError, match="exists already"):
        import_paths([first], None, merged)
    assert not out.exists()
