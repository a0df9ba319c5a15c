from scaffoldbench.authoring.init_project import create_project
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.task.load import load_tasks
from tests.support.cli import scaffoldbench


def test_the_nightly_experiment_works_before_any_task_is_mined(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_project(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"evals", "scaffolds", "tasks", "runners", "results"}
    plan = Plan.of(load_experiment("nightly"))
    assert [arm.info.label for arm in plan.arms] == ["ours"]
    assert [task.id for task in plan.tasks] == [task.id for task in load_tasks("starter")]


def test_what_the_project_has_is_left_alone(tmp_path):
    for name in ("evals/nightly.toml", "results/figure.svg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("mine")
    assert "kept     evals/nightly.toml" in scaffoldbench("init", cwd=tmp_path).stdout
    assert (tmp_path / "evals/nightly.toml").read_text() == "mine"
    assert not (tmp_path / "results/.gitignore").exists()


def test_a_file_in_the_way_stops_it_before_anything_is_written(tmp_path):
    (tmp_path / "tasks").write_text("a to-do list")
    assert "tasks is not a folder" in scaffoldbench("init", cwd=tmp_path, expect=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["tasks"]
