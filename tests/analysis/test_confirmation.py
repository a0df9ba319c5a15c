"""The gate on stored nights with stored reruns."""

import numpy as np
import pytest

from benchmarks import nightly
from scaffoldbench.analysis.baseline import Results, baseline_of
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.pairing import Paired, Side
from scaffoldbench.analysis.reruns import Control, Controls, rerun_folder, save_controls
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.stored_gate import store_gate
from scaffoldbench.errors import InputError
from scaffoldbench.record.differences import differences
from scaffoldbench.report.gate import gate_tables
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run


@pytest.fixture
def confirm(tmp_path):
    """Gates a night of the arm `new` against a baseline of the arm `old`, with four reruns a task."""

    def confirm(baseline, night, reruns=None, *, earlier=None, costs=(1, 1, 1), **rules):
        def run(path, arms, cost):
            return make_run(path, arms, trial=lambda arm, task, _: {"cost_usd": (1 + task) * cost})

        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        stored = baseline_of([run(folder / "old", {"old": baseline}, costs[0])])
        tonight = run(folder / "new", {"new": night}, costs[1])
        tasks = Results.of(run(folder / "since", {"old": earlier}, costs[0])).arms[0].tasks if earlier else {}
        control = Control(nights=4 * bool(earlier), tasks=tasks, rerun="old" in (reruns or {}))
        save_controls(tonight.path, Controls(baseline=stored.runs, arms={"new": control}))
        if reruns:
            run(rerun_folder(tonight.path, "new"), reruns, costs[2])
        return gate(tonight, stored, GateRules(confirm_cost_usd=1, **rules))

    return confirm


def outcomes(result):
    return {check.against: check.regressed for check in result.arms[0].confirmation.checks}


def test_the_same_reruns_clear_a_lucky_baseline_and_confirm_a_true_one(confirm):
    night, again = "1 0 " * 6, "1100 " * 12
    lucky = confirm("1 " * 12, night, {"new": again, "old": "0101 " * 12})
    true = confirm("1 " * 12, night, {"new": again, "old": "1111 " * 12})
    assert (lucky.status, true.status) == ("passed", "regressed")
    assert gate_tables(lucky)[0].notes[0].endswith("to 50.0%, but the reruns did not confirm that.")
    assert gate_tables(true)[2].rows[0][:4] == ["new", "solve rate", "control 100.0%", "50.0%"]


def test_earlier_nights_are_a_control_and_keep_a_lucky_baseline_from_causing_reruns(confirm):
    night = "1 0 " * 6
    assert confirm("1 " * 12, night, earlier="1100 " * 12).arms[0].confirmation.tasks == []
    assert confirm("1 " * 12, night, {"new": "1100 " * 12}, earlier="1111 " * 12).status == "regressed"


def test_a_control_that_has_fallen_too_does_not_hide_a_night_far_below_the_baseline(confirm):
    result = confirm("111 " * 12, "100 " * 12, {"new": "100100 " * 12}, earlier=("100" * 10 + " ") * 12)
    assert outcomes(result) == {"control": False, "baseline": True}


def test_a_cause_that_lowers_the_control_too_still_fails(confirm):
    result = confirm("1 " * 12, "0 " * 12, {"new": "0000 " * 12, "old": "0000 " * 12})
    assert outcomes(result) == {"control": False, "baseline": True}


def test_reruns_of_chosen_tasks_cannot_fail_a_night_against_the_baseline(confirm):
    result = confirm("1 " * 12, "1 0 " * 6, {"new": "0000 " * 12, "old": "0000 " * 12})
    assert outcomes(result) == {"control": False, "baseline": False}


def test_with_no_control_a_drop_that_luck_explains_warns_and_a_larger_one_fails(confirm):
    two, four = (
        confirm("1 " * 8, "0 " * n + "1 " * (8 - n), {"new": "0000 " * n + "1111 " * (8 - n)}) for n in (2, 4)
    )
    assert two.arms[0].confirmation.checks[0].p_value == pytest.approx(1 / 6**2)
    assert (two.status, four.status) == ("passed", "regressed")
    assert "a lucky baseline would explain it" in gate_tables(two)[0].notes[0]


def test_a_suite_too_small_to_confirm_anything_says_so(confirm):
    assert (
        "too few for any reruns"
        in gate_tables(confirm("1 1", "0 0", {"new": "0000 0000"}, earlier="1 1"))[0].notes[0]
    )


def test_tasks_that_rose_are_rerun_too_and_those_never_solved_are_not(confirm):
    old, new = "1111 " * 6 + "0000 " * 3, "0000 " * 6 + "1111 " * 3
    result = confirm("1 " * 6 + "0 " * 24, "0 " * 6 + "1 " * 3 + "0 " * 21, {"new": new, "old": old})
    assert result.arms[0].confirmation.tasks == [f"t{number}" for number in range(9)]


def test_the_tolerance_is_a_share_of_all_tasks_and_not_of_those_rerun(confirm):
    reruns = {"new": "0000 " * 3 + "1111 " * 7, "old": "1111 " * 10}
    baseline, night = "1 " * 10 + "0 " * 20, "0 " * 10 + "0 " * 20
    statuses = [confirm(baseline, night, reruns, tolerance=points).status for points in (2, 10)]
    assert statuses == ["regressed", "passed"]


def test_a_rise_in_cost_is_confirmed_on_all_tasks(confirm):
    def with_costs(*costs):
        return confirm(
            "1 0 " * 3, "1 0 " * 3, {"new": "1111 0000 " * 3}, earlier="1111 0000 " * 3, costs=costs
        )

    assert (with_costs(1, 1.3, 1.3).status, with_costs(1, 1.3, 1).status) == ("regressed", "passed")
    assert len(with_costs(1, 2, 2).arms[0].confirmation.tasks) == 6


@pytest.mark.parametrize(
    "reruns",
    [None, {"new": "00EE " * 12}, {"new": "0000 " * 12, "old": "11-- " * 12}, {"new": "EEEE " * 12}],
)
def test_missing_reruns_neither_fail_nor_clear_a_suspect(confirm, reruns):
    result = confirm("1 " * 12, "0 " * 12, reruns)
    assert result.status == "incomplete"
    assert "reruns have no verdict" in gate_tables(result)[0].notes[0]


def test_reruns_for_another_baseline_do_not_decide_and_damaged_controls_are_named(tmp_path):
    baseline = baseline_of([make_run(tmp_path / "old", {"a": "1 " * 8})])
    night, rules = make_run(tmp_path / "new", {"a": "0 " * 8}), GateRules(confirm_cost_usd=1)
    save_controls(night.path, Controls(baseline=("another",), arms={"a": Control()}))
    result = gate(night, baseline, rules)
    assert (result.status, result.arms[0].confirmation) == ("regressed", None)
    assert "another baseline" in result.warnings[0]
    for text, cause in ("{", "not valid JSON"), ('{"format_version": 2}', "Upgrade"), ("{}", "is missing"):
        (night.path / "confirmation/controls.json").write_text(text)
        with pytest.raises(InputError, match=f"controls.json.*{cause}"):
            gate(night, baseline, rules)


@pytest.mark.parametrize("has_control", [False, True])
def test_the_gate_on_stored_nights_decides_as_the_simulation_does(confirm, has_control):
    random, statuses = np.random.default_rng(0), set()

    def words(side):
        return " ".join(("1" * n).ljust(side.attempts[0], "0") for n in side.solved)

    for kept in np.linspace(0, 1, 8):
        chances = random.beta(1, 0.6, 16)
        old, new, earlier, reruns = (
            Side(np.full(16, n), random.binomial(n, chances * share))
            for n, share in ((1, 1), (1, kept), (4, 1), (4, kept))
        )
        control = earlier if has_control else None
        failed, _ = nightly.confirmed(Paired(old, new), control, control, reruns, GateRules(), 0.05)
        result = confirm(words(old), words(new), {"new": words(reruns)}, earlier=control and words(control))
        assert (result.status == "regressed") == failed
        statuses.add(result.status)
    assert statuses == {"passed", "regressed"}


def test_baseline_leaves_out_a_suspect_night_that_was_never_rerun(confirm, tmp_path):
    result = confirm("1 " * 12, "0 " * 12)
    store_gate(tmp_path / "0/new", result)
    said = scaffoldbench("baseline", "0/old", "0/new", "--skip-regressed", cwd=tmp_path).stdout
    assert "Left out, for having regressed: 0/new (unconfirmed)" in said


def test_a_changed_prompt_is_shown_by_the_words_that_differ():
    old, new = (f"You fix bugs.\nWork {how}, then stop." for how in ("with great care", "fast"))
    assert differences({"system": old}, {"system": new}) == {
        "system": 'system: changed ("with great care," -> "fast,")'
    }
