from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.report.forecast import forecast_table
from tests.support.runs import make_run


def test_the_likely_cost_comes_from_the_most_similar_earlier_trials(tmp_path):
    def trial(arm, task, attempt):
        return {"cost_usd": {"a": 1, "b": 3}[arm] * (1 + 2 * task)}

    make_run(tmp_path / "earlier", {"a": "1 1 E", "b": "1 1 E"}, trial=trial)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "run.json").write_text("{")
    arms = [
        ArmInfo(id="a", label="same", model="m"),
        ArmInfo(id="b2", label="edited", scaffold="b", model="m"),
        ArmInfo(id="c", label="new", model="m"),
        ArmInfo(id="d", label="other model", model="n"),
        ArmInfo(id="e", label="built-in", model="reference", measures_model=False),
    ]
    planned = Manifest(name="next", k=2, arms=arms, tasks=[TaskInfo(id="t1"), TaskInfo(id="t2")])
    table = forecast_table(planned, tmp_path)
    assert table.title == "20 trials to run"
    assert [row[2] for row in table.rows] == ["~$10.00", "~$30.00", "~$20.00", "unknown", "$0.00"]
    assert table.notes[0] == "Likely cost in all: unknown."
    assert table.notes[1].endswith("none, with only 2 tasks.")
    assert forecast_table(planned, tmp_path, {"a": 1}).notes[0] == "Likely cost in all: ~$2.50."
