"""Running the tasks that `tasks pick` printed, and the warning that every report on them gives."""

import io
import json
from contextlib import chdir

import pytest

from scaffoldbench import InputError
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.resume.resumption import merged_manifest
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.toy import ToyProject

WARNING = "chosen by id, so scores and margins here are not the whole suite"


@pytest.fixture
def toy(tmp_path):
    project = ToyProject(tmp_path, tasks=3)
    project.write("picked.txt", "\ufeff# picked\r\nt2\r\n\r\nt0  # hard\r\n")
    project.write("empty.txt", "# nothing\n")
    return project


def planned(project, **overrides):
    with chdir(project.root):
        return Plan.of(load_experiment(None, {"models": ["nothing"], **overrides})).manifest()


@pytest.mark.parametrize(
    ("file", "overrides"),
    [
        ('select.ids_from = "picked.txt"', {}),
        ('select.ids = ["t1"]', {"select": {"ids_from": "picked.txt"}}),
        ('select.ids_from = "empty.txt"', {"select": {"ids": ["t0", "t2"]}}),
        ("", {"select": {"ids_from": "-"}}),
        ("", {"tasks": "toy:ids_from=picked.txt"}),
        ("", {"tasks": "toy:ids=t0,t2"}),
    ],
)
def test_ids_select_and_are_marked_however_they_arrive(toy, monkeypatch, file, overrides):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"t2\nt0\n")))
    toy.experiment(file)
    manifest = planned(toy, **overrides)
    assert tuple(task.id for task in manifest.tasks) == manifest.chosen_by_id == ("t0", "t2")


def test_a_sample_is_not_marked(toy):
    assert planned(toy, select={"sample": 2}).chosen_by_id == ()


def test_an_empty_list_runs_nothing_instead_of_everything(toy):
    with pytest.raises(InputError, match=r"empty\.txt lists no task"):
        planned(toy, select={"ids_from": "empty.txt"})
    assert "--ids lists no task" in toy.run("--ids", "", "--dry-run").stderr
    assert "Standard input lists no task" in toy.run("--ids-from", "-", expect=2).stderr


def test_a_run_and_a_grading_of_listed_ids_both_warn(toy):
    assert WARNING in toy.run("--model", "nothing", "--ids", "t2\nt0\n").stdout
    options = "--tasks", "toy", "--predictions", "gold", "--ids", "t1", "--out", "graded"
    assert WARNING in scaffoldbench("grade", *options, cwd=toy.root).stdout


def test_every_report_warns_even_beside_a_whole_run(tmp_path):
    arms = {"a": "1 0 1", "b": "0 0 1"}
    whole = make_run(tmp_path / "whole", arms).path
    picked = make_run(tmp_path / "picked", {"a": "1 0", "b": "0 0"}, chosen_by_id=["t0", "t1"]).path

    def says(*arguments):
        return scaffoldbench(*arguments, cwd=tmp_path).stdout

    assert WARNING in says("baseline", picked, "--out", "baseline.json")
    assert WARNING in says("import", picked, whole, "--out", "merged")
    for command in (
        ("report", picked, "--html", "page.html"),
        ("compare", picked),
        ("compare", whole, picked),
        ("compare", picked, whole),
        ("gate", whole, "--baseline", "baseline.json", "--max-missing", 50),
        ("gate", picked, "--baseline", whole, "--max-missing", 50),
    ):
        assert WARNING in says(*command)
        assert WARNING in json.loads(says(*command, "--json"))["warnings"][0]
    for file in ("page.html", "picked/gate.md", "picked/gate.xml"):
        assert WARNING in (tmp_path / file).read_text()
    assert WARNING not in says("report", whole) + says("compare", whole)


@pytest.mark.parametrize(
    ("earlier", "later", "chosen"),
    [
        (("a", "x", True), ("a", "xy", False), ""),
        (("a", "xy", False), ("a", "x", True), ""),
        (("a", "x", True), ("a", "y", False), "x"),
        (("a", "x", True), ("b", "xy", False), "x"),
        (("a", "xy", False), ("b", "x", True), "x"),
    ],
)
def test_a_resume_keeps_the_mark_until_every_arm_has_the_tasks_unchosen(earlier, later, chosen):
    def manifest(arm, tasks, by_id):
        infos = [TaskInfo(id=task, agent_hashes={"environment": ""}) for task in tasks]
        arms = [ArmInfo(id=arm, label=arm)]
        return Manifest(name="run", arms=arms, tasks=infos, chosen_by_id=tuple(tasks) * by_id)

    assert merged_manifest(manifest(*earlier), manifest(*later)).chosen_by_id == tuple(chosen)


def test_a_run_can_take_the_tasks_that_failed_in_another(toy):
    toy.write("evals/smoke.toml", 'scaffolds = ["repomap"]')
    settings = {"tasks": "toy", "scaffolds": ["bash"], "k": 2}
    earlier = make_run(toy.root / "earlier", {"a": "11 1E 11", "b": "11 1U 10"}, experiment=settings)
    assert WARNING in toy.run("--failed-in", earlier.path, "-k", 1).stdout
    assert toy.verdicts() == {("t2", "bash", 0): True}
    assert "has those trials already" in toy.run("--failed-in", toy.out, expect=2).stderr
    assert "selects no task" in scaffoldbench("run", "--failed-in", toy.out, expect=2).stderr
