import random

import pytest

from scaffoldbench.analysis.baseline import Results, baseline_of
from scaffoldbench.analysis.compare import compare
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.sequential import SequentialTest
from scaffoldbench.analysis.settings import EarlyStop, GateRules
from scaffoldbench.analysis.summary import summarise
from scaffoldbench.errors import InputError
from tests.support.runs import make_run


def until_decided(run, **settings):
    test = SequentialTest(EarlyStop(**settings), run.manifest)
    for trial in sorted(run.trials, key=lambda trial: int(trial.task_id[1:])):
        if not test.decided:
            test.add(trial)
    return test.outcome()


def test_a_clear_difference_stops_the_run_and_says_what_that_saved(tmp_path):
    run = make_run(tmp_path, {"a": "0 " * 40, "b": "1 " * 40}, trial=lambda *_: {"cost_usd": 0.5})
    assert until_decided(run) == {
        "task_ids": [f"t{number}" for number in range(8)],
        "trials_saved": 64,
        "saved_usd": 32,
        "conclusion": "Stopped early, after 8 of 40 tasks: `b` is better than `a`. "
        "That saved 64 of 80 trials, about $32.00.",
    }


def test_equal_arms_run_to_the_end_unless_there_is_a_margin(tmp_path):
    run = make_run(tmp_path, {"a": "1 0 " * 100, "b": "1 0 " * 100})
    assert until_decided(run) is None
    assert "no worse than `a`, within 10 points" in until_decided(run, margin=10)["conclusion"]


def test_every_arm_must_be_decided(tmp_path):
    assert until_decided(make_run(tmp_path, {"a": "0 " * 40, "b": "1 " * 40, "c": "0 " * 40})) is None


def test_the_order_of_finishing_does_not_matter_and_a_slow_task_is_waited_for(tmp_path):
    run = make_run(tmp_path, {"a": "0 " * 40, "b": "E " + "1 " * 39})
    slow, *others = run.trials
    random.Random(0).shuffle(others)
    test = SequentialTest(EarlyStop(), run.manifest)
    for trial in others:
        test.add(trial)
    assert not test.decided
    test.add(slow)
    assert test.decided


def test_one_arm_needs_a_baseline(tmp_path):
    with pytest.raises(InputError, match="nothing to compare"):
        until_decided(make_run(tmp_path, {"a": "1"}))


def test_no_fixed_sample_interval_is_given_after_an_early_stop(tmp_path):
    stopped = until_decided(make_run(tmp_path / "whole", {"a": "0 " * 40, "b": "1 " * 40}))
    arms = {"a": "0 " * 8 + "- " * 31 + "1", "b": "1 " * 8 + "- " * 31 + "0"}
    run = make_run(tmp_path / "stopped", arms, stopped_early=stopped)
    assert summarise(run).arms[0].rates[0].pass_at_k.ci is None
    (found,) = compare(Results.of(run)).comparisons
    assert (found.test, found.tasks, found.verdict) == ("anytime-valid betting", 8, "better")
    assert 0 < found.ci[0] < 0.2


def test_the_gate_fails_a_run_that_stopped_for_a_regression(tmp_path):
    old = make_run(tmp_path / "old", {"a": "1 " * 40, "b": "1 " * 40})
    stopped = until_decided(make_run(tmp_path / "whole", {"a": "1 " * 40, "b": "0 " * 40}), baseline=old.path)
    seen = len(stopped["task_ids"])
    arms = {"a": "1 " * seen + "- " * (40 - seen), "b": "0 " * seen + "- " * (40 - seen)}
    result = gate(make_run(tmp_path / "new", arms, stopped_early=stopped), baseline_of([old]), GateRules())
    assert (result.status, [arm.status for arm in result.arms]) == ("regressed", ["incomplete", "regressed"])


def test_a_run_that_could_have_stopped_is_held_to_a_stricter_level(tmp_path):
    baseline = baseline_of([make_run(tmp_path / "old", {"a": "1 " * 5})])
    for name, status in (("early_stop", "passed"), ("other", "regressed")):
        run = make_run(tmp_path / name, {"a": "0 " * 5}, experiment={name: {"margin": 0}})
        assert gate(run, baseline, GateRules()).status == status
