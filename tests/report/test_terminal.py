import json
import subprocess
import sys

import pandas as pd
import pytest

from scaffoldbench.analysis.summary import summarise
from scaffoldbench.interop.dataframe import load_run
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.run_report import RunReport
from scaffoldbench.report.table import print_tables
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run


def paid(arm, task, attempt):
    usage = Usage(input=10, cache_read=200, cache_write=30, output=4)
    return {"usage": usage, "cost_usd": 0.5, "private_cost_usd": 0.75, "spent_usd": 0.25, "steps": 3 + task}


@pytest.fixture
def report(capsys, monkeypatch):
    """The results tables at 80 columns, with its spacing and line breaks undone."""
    monkeypatch.setenv("COLUMNS", "80")

    def words(run):
        print_tables(RunReport.of(run).full())
        text = capsys.readouterr().out
        assert max(map(len, text.splitlines())) <= 80
        return " ".join(text.split())

    return words


def test_json_has_the_figures_worked_out_by_hand(tmp_path):
    make_run(tmp_path, {"a": "111 110 100 000"}, trial=paid)
    summary = json.loads(scaffoldbench("report", tmp_path, "--json").stdout)
    (arm,) = summary["arms"]
    assert (arm["arm"], arm["tasks"], arm["trials"], arm["infra_errors"]) == ("a", 4, 12, 0)
    assert arm["pass_at_k"] == pytest.approx({"1": 1 / 2, "2": 2 / 3, "3": 3 / 4})
    assert arm["pass_hat_k"] == pytest.approx({"1": 1 / 2, "2": 1 / 3, "3": 1 / 4})
    assert arm["usage"] == {"input": 120, "cache_read": 2400, "cache_write": 360, "output": 48}
    assert (arm["cost_usd"], arm["cost_per_solved_usd"], arm["mean_steps"]) == (6, 1, 4.5)
    assert summary["spent_usd"] == 3


def test_too_few_attempts_leave_pass_at_k_undefined_and_say_how_many(tmp_path, report):
    # Known failure: with n < k, the usual formula scores a task with no success as 1.0.
    run = make_run(tmp_path, {"a": "0EE 01U 000 E--"}, k=4)
    (arm,) = summarise(run).arms
    assert arm.pass_at_k == {"1": pytest.approx(1 / 6), "2": None, "3": None, "4": None}
    assert (arm.tasks, arm.trials, arm.infra_errors, arm.ungraded, arm.missing) == (3, 6, 3, 1, 6)
    text = report(run)
    assert "2 n/a n/a" in text
    assert "only 2 of 3 tasks have 2 graded attempts. On those alone: pass@2 50.0%" in text
    assert "only 3 of 4 tasks have a graded trial" in text
    assert "a 3 1 6 3 trials: the engine went away" in text


def test_a_run_with_no_trial_yet_claims_nothing(tmp_path, report):
    assert "a 0 of 0 n/a n/a" in report(make_run(tmp_path, {"a": "- -"}))
    assert load_run(tmp_path).empty


def test_an_unknown_price_is_not_zero_and_an_estimate_is_marked(tmp_path, report):
    def trial(arm, task, attempt):
        unpriced = {"cost_usd": None, "private_cost_usd": None, "spent_usd": None}
        return paid(arm, task, attempt) | (unpriced if (arm, task) == ("a", 0) else {"usage_estimated": True})

    text = report(make_run(tmp_path, {"a": "1 1", "b": "0 0"}, trial=trial))
    assert "a unknown unknown unknown unknown b ~$1.00 ~$1.50 ~$0.5000 n/a" in text
    assert "b ~20 ~400 ~60 ~8" in text
    assert "spent is unknown" in text


def test_the_report_says_once_that_a_built_in_measures_no_model(tmp_path, report):
    run = make_run(tmp_path, {"a": "1"}, trial=paid, arm={"model": "reference", "measures_model": False})
    assert report(run).count("`reference`: these figures check the harness and measure no model") == 1
    assert "measure no model" not in report(make_run(tmp_path / "real", {"a": "1"}, trial=paid))


def test_both_verdicts_and_each_disagreement_are_shown(tmp_path, report):
    def trial(arm, task, attempt):
        return {"resolved_official": task < 2, "reason": "passes only with its [conftest.py]"}

    text = report(make_run(tmp_path, {"a": "1 0 0"}, trial=trial))
    assert "a 1 of 3 2 of 3 1" in text
    assert "t1 (a, attempt 0): official resolved, strict not resolved: passes only with its [conftest" in text


def test_compactions_alerts_and_stops_are_counted(tmp_path, report):
    def trial(arm, task, attempt):
        busy = {"counts": {"compactions": 5, "alerts": 2}, "stop": "max_steps"}
        return paid(arm, task, attempt) | (busy if task == 0 else {})

    assert "a 4.0 1 of 3 2 done 2, max_steps 1" in report(make_run(tmp_path, {"a": "0 1 1"}, trial=trial))


def test_pandas_loads_a_run_with_gaps_as_gaps(tmp_path):
    make_run(tmp_path, {"a": "10 1E"}, trial=lambda arm, task, attempt: paid(arm, 0, 0) if task == 0 else {})
    frame = load_run(str(tmp_path))
    assert frame.resolved.mean() == pytest.approx(2 / 3)
    assert frame.usage_cache_read.tolist() == [200, 200, 0, 0]
    assert pd.isna(frame.cost_usd).tolist() == [False, False, True, True]
    assert set(frame.scaffold) == {"a"}


def test_the_results_tables_load_no_heavy_library():
    loaded = "{'pandas', 'scipy.stats'} & set(sys.modules)"
    probe = f"import sys, scaffoldbench.report.run_report; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"
