import pytest

from scaffoldbench.authoring.init_project import create_project
from scaffoldbench.authoring.list_tasks import describe_tasks
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.task.folder import write_task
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


def test_the_nightly_experiment_leaves_out_flagged_tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_project(tmp_path)
    for name in ("fair", "vague"):
        write_task(load_tasks("starter")[0], tmp_path / "tasks/nightly" / name)
    flagged = tmp_path / "tasks/nightly/flagged.txt"
    flagged.write_text("# A heading.\r\nvague  # says too little\r\ndeleted\r\n", encoding="utf-8-sig")
    assert [task.id for task in Plan.of(load_experiment("nightly")).tasks] == ["fair"]
    assert [task["flagged"] for task in describe_tasks(load_tasks("nightly"))] == ["", "says too little"]
    flagged.write_text("fair\nvague\n")
    with pytest.raises(InputError, match="Every task of nightly is flagged"):
        Plan.of(load_experiment("nightly"))
