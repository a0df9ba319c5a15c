import json
from dataclasses import replace

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.interop.exports import predictions
from scaffoldbench.interop.predictions import load_predictions
from scaffoldbench.record.folder import Run
from scaffoldbench.task.folder import write_task
from scaffoldbench.task.hidden_tests import CommandTests
from tests.support.calculator import FIXED, diff, own_task
from tests.support.cli import scaffoldbench

FIX = diff(FIXED).decode()


def prediction(task_id, patch, model="org/model"):
    return {"instance_id": task_id, "model_name_or_path": model, "model_patch": patch}


def loaded(*sources):
    notes = []
    found = load_predictions(list(map(str, sources)), [], notes.append)
    return [(item.task_id, item.arm, item.attempt, item.patch) for item in found], notes


def test_every_official_form_of_predictions_reads_alike(tmp_path):
    rows = [prediction("a", "x\r\né"), prediction("b", None)]
    forms = {
        "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)),
        "list.json": json.dumps(rows, indent=1),
        "preds.json": json.dumps({"ignored": rows[0], "b": rows[1]}),
    }
    for name, text in forms.items():
        (tmp_path / name).write_text(text, newline="")
        assert loaded(tmp_path / name) == (
            [("a", "org/model", 0, "x\r\né".encode()), ("b", "org/model", 0, b"")],
            [],
        )


def test_the_last_of_a_repeated_id_stands_and_another_file_is_another_attempt(tmp_path):
    (tmp_path / "1.json").write_text(json.dumps([prediction("a", "first"), prediction("a", "last")]))
    (tmp_path / "2.json").write_text(json.dumps([prediction("a", "again")]))
    found, notes = loaded(tmp_path / "1.json", tmp_path / "2.json")
    assert found == [("a", "org/model", 0, b"last"), ("a", "org/model", 1, b"again")]
    assert "repeats an id in 1 row" in notes[0]


def test_a_prediction_with_no_patch_is_named_by_line(tmp_path):
    (tmp_path / "p.jsonl").write_text(
        json.dumps(prediction("a", "")) + '\n{"instance_id": "b", "patch": ""}\n'
    )
    with pytest.raises(InputError, match="line 2: `model_patch` is missing"):
        loaded(tmp_path / "p.jsonl")


@pytest.fixture
def project(tmp_path):
    by_status = own_task(tests=CommandTests("grep -q 'a + b' calc.py"), fail_to_pass=(), pass_to_pass=())
    for name in "abcd":
        write_task(replace(by_status, id=name), tmp_path / "tasks" / "calc" / name)
    return tmp_path


def grade(project, source, *options, out="run", expect=0):
    if not isinstance(source, str):
        (project / "p.json").write_text(json.dumps(source))
        source = "p.json"
    arguments = ["--tasks", "calc", "--predictions", source, "--runner", "local", "--out", out, *options]
    return scaffoldbench("grade", *arguments, cwd=project, expect=expect)


def reasons(path):
    return {trial.task_id: (trial.resolved, trial.reason) for trial in Run.load(path).trials}


def test_each_prediction_gets_a_verdict_and_only_a_changed_one_gets_another(project):
    first = [prediction("a", FIX), prediction("b", ""), prediction("c", "no diff\n")]
    assert "leaves out 1 task with no prediction" in grade(project, first).stderr
    assert reasons(project / "run") == {
        "a": (True, ""),
        "b": (False, "the patch is empty"),
        "c": (False, "the patch did not apply"),
    }
    lines = len(Run.load(project / "run").lines)

    grade(project, [*first[:2], prediction("c", FIX)])
    run = Run.load(project / "run")
    assert {line.task_id for line in run.lines[lines:]} == {"c"}
    assert reasons(project / "run")["c"] == (True, "")

    [exported] = predictions.write(run, project / "exported")
    assert loaded(exported)[0] == loaded(project / "p.json")[0]


def test_gold_resolves_and_is_no_score_of_a_model(project):
    grade(project, "gold", "--ids", "a,d")
    assert reasons(project / "run") == {"a": (True, ""), "d": (True, "")}
    assert not Run.load(project / "run").manifest.arms[0].measures_model


def test_a_prediction_for_an_unknown_task_is_refused_before_any_grading(project):
    done = grade(project, [prediction("a", FIX), prediction("zz", FIX)], expect=2)
    assert "p.json, line 1: `zz` is not among the tasks of calc" in done.stderr
    assert not (project / "run").exists()
