"""Outcome tables as leaderboards publish them."""

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.import_run import import_run


def imported(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    run = import_run([tmp_path / "table.csv"], [], tmp_path / "run")
    return [(trial.arm, trial.task_id, trial.attempt, trial.resolved) for trial in run.trials]


@pytest.mark.parametrize(
    ("text", "trials"),
    [
        (
            "Instance ID;A-1.5;b\nx;1;no\ny;;NA\ntotal;1;0\n",
            [("A-1.5", "x", 0, True), ("b", "x", 0, False), ("b", "y", 0, None)],
        ),
        (
            'system,task,trials,passed\n"a,b",x,2,1\nc,x,0,0\n',
            [("a,b", "x", 0, True), ("a,b", "x", 1, False)],
        ),
        (
            "agent,model,instance_id,resolved\na,m,x,1\nb,m,x,0\n",
            [("a/m", "x", 0, True), ("b/m", "x", 0, False)],
        ),
        ("agent,model,instance_id,resolved\na,m,x,1\n", [("m", "x", 0, True)]),  # as it was always read
    ],
)
def test_other_shapes_become_trials(tmp_path, text, trials):
    assert imported(tmp_path, text) == trials


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task,trials,passed\nx,2,3\n", "line 2: 3 of 2 attempts passed"),
        ("task,trials,passed\nx,2,0.5\n", "line 2: `0.5` is not a count"),
        ("task,trials,passed\nx,99999999999,0\n", "over 1,000,000 trials"),
        ("task_id,a,b\nx,1,0\ny,1,0.5\n", "line 3: `b` is `0.5`, which is no verdict"),
        ("task_id,success\nx,1\n", "no header names the outcome"),
        ("task,resolved,flaky\nx,1,0\n", "no header names the task"),
        ("task_id,a,a\nx,1,0\n", "is also in"),
    ],
)
def test_a_table_of_no_shape_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, text)
