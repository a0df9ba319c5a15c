"""A small, fast version of benchmarks/simulations.py."""

from statistics import fmean

import numpy as np
import pytest

from benchmarks import nightly, simulations
from benchmarks.simulations import MIXES, Cell
from scaffoldbench.analysis.power import detectable_difference
from scaffoldbench.analysis.sequential import anytime_valid_p, confidence_sequence
from scaffoldbench.analysis.settings import GateRules

SMALL = [(20, 1), (20, 5), (50, 3)]


@pytest.mark.parametrize("coverage", [simulations.rate_coverage, simulations.change_coverage])
def test_confidence_intervals_have_their_coverage(coverage):
    cells = [coverage(Cell(tasks, k, mix, 1000)) for tasks, k in SMALL for mix in MIXES]
    for name in cells[0]:
        assert min(cell[name] for cell in cells) >= 0.90
        assert fmean(cell[name] for cell in cells) >= 0.94


@pytest.mark.parametrize("tasks", [20, 50, 500])
def test_intervals_are_nearly_as_narrow_as_wilsons(tasks):
    assert 1 <= simulations.width_over_wilson(tasks) <= 1.2


@pytest.mark.parametrize(("tasks", "k"), [*SMALL, (500, 1)])
def test_the_gates_false_alarm_rate_is_at_most_five_percent(tasks, k):
    assert max(simulations.false_alarms(Cell(tasks, k, "even", 1000)).values()) <= 0.05


def test_the_gate_catches_ten_points_on_500_tasks():
    assert simulations.alarm_rate(Cell(500, 1, "even", 2000).pairs(drop=0.1), GateRules()) >= 0.95


def test_the_confidence_sequence_keeps_its_coverage_under_optional_stopping():
    misses = []
    for gains in next(Cell(100, 1, "even", 100).pairs(drop=0.2)).gains():
        decided = anytime_valid_p(-gains) <= 0.025
        low, high = confidence_sequence(gains[: decided.argmax() + 1] if decided.any() else gains)
        assert (high < 0) == decided.any()
        misses.append(not low <= -0.2 <= high)
    assert np.mean(misses) <= 0.05


def test_the_detectable_difference_is_near_the_normal_formula_where_that_holds():
    assert detectable_difference(2000, 1) == pytest.approx(2.8 * (0.16 / 2000) ** 0.5, rel=0.15)
    assert detectable_difference(30, 5) < detectable_difference(30, 1) < detectable_difference(30, 1, 5)
    assert detectable_difference(5, 10) is None


def confirmed_nights(control, replications=500):
    return nightly.Nights(nightly.from_mix("even", 50), 1, nightly.CONTROLS[control], replications)


def test_a_lucky_baseline_alarms_the_plain_gate_and_not_the_confirmed_one():
    rates = {name: confirmed_nights(name).outcome(nightly.BEST_OF_10).failed for name in nightly.CONTROLS}
    assert min(rates.pop("no reruns"), rates.pop("no control, with its warnings")) > 0.1
    assert max(rates.values()) <= 0.05


@pytest.mark.parametrize("control", ["3 nights", "baseline's arm"])
def test_with_a_control_the_gate_catches_ten_points_on_50_tasks_more_often(control):
    assert confirmed_nights(control).outcome(drop=0.1).failed >= 0.35


@pytest.mark.slow
def test_false_alarms_on_real_repeats_against_a_lucky_baseline(shared_data):
    systems = nightly.real_systems(shared_data / "terminal_bench_2_repeats.csv.gz")
    rates = [nightly.dealt_false_alarms(*system, nightly.TOP_DECILE, 250) for system in systems]
    assert fmean(rate["no reruns"] for rate in rates) > 0.1
    assert fmean(max(rate["no control"], rate["1 night"]) for rate in rates) <= 0.05


def test_a_decline_of_a_point_a_night_is_found_and_a_flat_history_seldom_warns():
    chances = nightly.from_mix("even", 50)
    assert nightly.warnings_by_night(chances, 1, 100, 30, loss=0.01).any(axis=-1).mean() >= 0.95
    assert nightly.warnings_by_night(chances, 1, 100, 60).mean() <= 0.01
