import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from scaffoldbench.analysis.baseline import baseline_of, load_baseline, save_baseline
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.errors import InputError
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.gate import gate_tables
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run

REFERENCE = {"model": "reference", "measures_model": False}
FOUR_PERFECT_ARMS = dict.fromkeys("abcd", "111 " * 6)


@pytest.fixture
def run(tmp_path):
    return lambda arms, **options: make_run(tmp_path / f"run{len(list(tmp_path.iterdir()))}", arms, **options)


def run_gate(old, new, **rules):
    return gate(new, baseline_of([old]), GateRules(**rules))


def failed(result):
    return {(arm.arm, check.metric) for arm in result.arms for check in arm.checks if check.regressed}


def test_two_lost_tasks_of_six_fail_a_real_model_and_one_lost_trial_does_not(run):
    old = run(FOUR_PERFECT_ARMS)
    broken = run_gate(old, run(FOUR_PERFECT_ARMS | {"b": "111 000 111 111 000 111"}))
    assert [arm.status for arm in broken.arms] == ["passed", "regressed", "passed", "passed"]
    assert broken.arms[1].checks[0].p_value == pytest.approx(1 / 20**2)
    assert broken.arms[1].checks[0].culprits == ["t1", "t4"]
    assert run_gate(old, run(FOUR_PERFECT_ARMS | {"b": "111 101 111 111 111 111"})).status == "passed"


def test_the_significance_level_is_divided_among_the_arms(run):
    # Five lost tasks give p = 1/32, which is significant for one arm and not for one of two.
    perfect, dropped = "1 " * 50, "0 " * 5 + "1 " * 45
    alone = run_gate(run({"a": perfect}), run({"a": dropped}))
    among_two = run_gate(run({"a": perfect, "b": perfect}), run({"a": dropped, "b": perfect}))
    assert (alone.status, among_two.status) == ("regressed", "passed")

    old, new = (run(FOUR_PERFECT_ARMS, trial=costing(1)) for _ in range(2))
    levels = [check.level for arm in run_gate(old, new).arms for check in arm.checks]
    assert len(levels) == 4 * 3
    assert sum(levels) <= 0.05


def test_a_built_in_model_has_no_noise(run):
    result = run_gate(run({"a": "1 1"}, arm=REFERENCE), run({"a": "1 0"}, arm=REFERENCE))
    assert (result.status, result.arms[0].checks[0].culprits) == ("regressed", ["t1"])


def test_the_smallest_detectable_drop_fails_and_a_smaller_one_passes(run):
    old = run({"a": "1 " * 50})
    assert run_gate(old, run({"a": "1 " * 50})).arms[0].smallest_drop == pytest.approx(5 / 50)
    assert run_gate(old, run({"a": "0 " * 4 + "1 " * 46})).status == "passed"
    assert run_gate(old, run({"a": "0 " * 5 + "1 " * 45})).status == "regressed"
    assert run_gate(run({"a": "1 1"}), run({"a": "1 1"})).arms[0].smallest_drop is None


def test_a_drop_must_be_beyond_the_tolerance_and_the_noise_together(run):
    old, new = run({"a": "1 " * 200}), run({"a": "0 " * 20 + "1 " * 180})
    statuses = [run_gate(old, new, tolerance=points).status for points in (0, 5, 8, 10)]
    assert statuses == ["regressed", "regressed", "passed", "passed"]


def test_a_tolerance_of_less_than_one_step_still_counts(run):
    old, new = run({"a": "1 " * 50}), run({"a": "0 " * 5 + "1 " * 45})
    assert [run_gate(old, new, tolerance=points).status for points in (0, 3)] == ["regressed", "passed"]


def test_lost_reliability_fails_at_an_equal_solve_rate(run):
    result = run_gate(run({"a": "1111 0000 " * 30}), run({"a": "1110 0001 " * 30}))
    assert failed(result) == {("a", "pass_hat_k")}


def costing(factor, field="cost_usd"):
    def trial(arm, task, attempt):
        amount = (1 + task) * (1 + attempt / 10) * factor
        return {"cost_usd": amount} if field == "cost_usd" else {"usage": Usage(input=round(amount * 1000))}

    return trial


@pytest.mark.parametrize(("field", "metric"), [("cost_usd", "cost"), ("usage", "tokens")])
def test_cost_is_gated_and_tokens_where_it_is_unknown(run, field, metric):
    old, costlier, slightly = (
        run({"a": "11 " * 6}, trial=costing(factor, field)) for factor in (1, 1.5, 1.05)
    )
    assert failed(run_gate(old, costlier)) == {("a", metric)}
    assert run_gate(old, costlier).arms[0].checks[-1].culprits[0] == "t5"
    assert run_gate(old, slightly).status == run_gate(old, costlier, cost_tolerance=60).status == "passed"


@pytest.mark.parametrize(
    ("candidate", "status"),
    [
        ({"a": "11 " * 9 + "EU"}, "passed"),
        ({"a": "11 " * 7 + "1E 1U 1-"}, "incomplete"),
        ({"a": "11 " * 8}, "incomplete"),
        ({"a": "EE " * 10}, "incomplete"),
        ({"b": "11 " * 10, "c": "11 " * 10}, "incomplete"),
        ({"a": "11 " * 12, "b": "00 " * 12}, "passed"),
        ({"a": "00 " * 7 + "EE " * 3}, "regressed"),
    ],
)
def test_what_is_missing_never_passes_nor_counts_as_failing(run, candidate, status):
    assert run_gate(run({"a": "11 " * 10}), run(candidate)).status == status


def test_exit_statuses(run):
    old = run(FOUR_PERFECT_ARMS)

    def output(candidate, expect, *options):
        return scaffoldbench("gate", candidate.path, "--baseline", old.path, *options, expect=expect)

    assert "the smallest detectable drop is" in output(run(FOUR_PERFECT_ARMS), 0).stdout
    broken = run(FOUR_PERFECT_ARMS | {"c": "000 " * 6})
    assert json.loads(output(broken, 1, "--json").stdout)["status"] == "regressed"
    assert "measures no model" in output(run(FOUR_PERFECT_ARMS, arm=REFERENCE), 2).stderr
    assert "18 of 18 trials have no verdict" in output(run(FOUR_PERFECT_ARMS | {"c": "EEE " * 6}), 3).stdout


def test_a_real_model_is_not_gated_against_a_built_in(run):
    with pytest.raises(InputError, match="baseline used the built-in `reference`"):
        run_gate(run({"a": "1"}, arm=REFERENCE), run({"a": "1"}))


def test_markdown_and_junit_name_the_culprits_as_text(run):
    ids = ["<img src=x>", "[a](http://x) | *b*", "`c` &amp; \x1b[2J", "django__django-1", "__init__", "]]>"]
    tasks = [TaskInfo(id=name) for name in ids]
    old, new = run({"a|<b>": "1 " * 6}, tasks=tasks), run({"a|<b>": "0 " * 6}, tasks=tasks)
    scaffoldbench("gate", new.path, "--baseline", old.path, expect=1)
    shown = [name.replace("\x1b", r"\x1b") for name in ids]
    tokens = MarkdownIt().enable("table").parse((new.path / "gate.md").read_text())
    pieces = [piece for token in tokens for piece in token.children or []]
    assert {piece.type for piece in pieces} == {"text"}
    assert "a|<b>" in [piece.content for piece in pieces]
    assert f"Culprits: {', '.join(shown)}." in "".join(piece.content for piece in pieces)
    suite = ElementTree.parse(new.path / "gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    assert suite.find("testcase/failure").text.split("\n") == shown


def test_pooling_runs_averages_out_a_lucky_baseline(run, tmp_path):
    lucky, usual = run({"a": "1 " * 20}), "1 0 " * 10
    others = [run({"a": outcomes}) for outcomes in (usual, usual[2:] + "1", usual, usual[2:] + "1")]
    candidate = run({"a": usual})
    assert run_gate(lucky, candidate).status == "regressed"
    scaffoldbench("baseline", *(r.path for r in (lucky, *others)), "--out", "b.json", cwd=tmp_path)
    pooled = load_baseline(tmp_path / "b.json")
    assert {(task.attempts, task.solved) for task in pooled.arms[0].tasks.values()} == {(5, 3)}
    assert gate(candidate, pooled, GateRules()).status == "passed"


def test_pooling_keeps_only_the_newest_version_of_a_task(run):
    runs = [
        run({"a": word}, tasks=[TaskInfo(id="t", hash=version)]) for word, version in (("0", "1"), ("1", "2"))
    ]
    task = baseline_of(runs[::-1]).arms[0].tasks["t"]
    assert (task.hash, task.attempts, task.solved) == ("2", 1, 1)


def test_misleading_runs_are_refused_as_a_baseline(run):
    good = run({"a": "1"})
    for runs, cause in [
        ([good, good], "the same run"),
        ([run({"a": "E"})], "no graded trial"),
        ([good, run({"a": "1"}, arm=REFERENCE)], "different models"),
        ([run({"a": "1"}, stopped_early={"task_ids": ["t0"]})], "stopped early"),
    ]:
        with pytest.raises(InputError, match=cause):
            baseline_of(runs)


def test_a_baseline_round_trips_with_one_line_per_task(run, tmp_path):
    baseline, path = baseline_of([run({"a": "10 11"}, trial=costing(1))]), tmp_path / "b.json"
    save_baseline(baseline, path)
    assert load_baseline(path) == baseline
    assert sum('"solved"' in line and '"spend"' in line for line in path.read_text().split("\n")) == 2


FORMAT_1 = """{"format_version": 1, "runs": ["nightly of 2026-01-01 03:17:00"], "arms": [{
 "info": {"id": "x", "label": "a", "model": "m", "scaffold": "a"}, "not_counted": 0,
 "tasks": {"t0": {"hash": "", "attempts": 6, "solved": 6, "spend": {"cost": [0.5, -0.7]}}}}]}"""


def test_a_baseline_of_format_1_opens(run, tmp_path):
    (tmp_path / "b.json").write_text(FORMAT_1)
    assert gate(run({"a": "000"}), load_baseline(tmp_path / "b.json"), GateRules()).status == "regressed"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1.replace(": 1,", ": 2,"), "Upgrade"),
        (FORMAT_1.replace('"solved": 6', '"solved": 7'), "more are solved"),
        (FORMAT_1[:100], "not valid JSON"),
        ("[]", "not a baseline"),
    ],
)
def test_a_bad_baseline_is_named(tmp_path, text, cause):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(InputError, match=f"b.json.*{cause}"):
        load_baseline(tmp_path / "b.json")


def test_every_check_has_a_threshold_in_its_own_unit_whether_it_passed_or_not(run):
    old = run({"a": "1 " * 50}, trial=costing(1, "usage"))
    for outcomes, factor in ("1 " * 50, 1), ("0 " * 9 + "1 " * 41, 3):
        result = run_gate(old, run({"a": outcomes}, trial=costing(factor, "usage")))
        rate, tokens = gate_tables(result)[1].rows
        assert (rate[1], rate[4]) == ("solve rate", "90.0%")
        assert (tokens[1], tokens[2]) == ("tokens per trial", "25,500")
        assert int(tokens[4].replace(",", "")) == pytest.approx(25_500 * 1.1, abs=3)


def test_a_noisy_cost_fails_just_above_its_threshold_and_not_below(run):
    def night(factor):
        return run({"a": "1 " * 12}, trial=lambda arm, task, _: {"cost_usd": factor * (1 + task % 3)})

    old = run({"a": "1 " * 12}, trial=lambda *_: {"cost_usd": 2})
    factor = run_gate(old, night(1)).arms[0].checks[-1].threshold / 2
    assert factor > 1.5
    assert [run_gate(old, night(factor * by)).status for by in (0.999, 1.001)] == ["passed", "regressed"]


def test_the_verdict_comes_first_and_a_change_that_arms_share_is_said_once(run):
    old = run(FOUR_PERFECT_ARMS, limits={"max_steps": 100})
    new = run(FOUR_PERFECT_ARMS | {"c": "000 " * 6}, limits={"max_steps": 5})
    said = scaffoldbench("gate", new.path, "--baseline", old.path, expect=1).stdout
    for text in said, (new.path / "gate.md").read_text().removeprefix("### "):
        assert text.startswith("Gate failed: c has regressed")
        assert (
            text.count("max_steps") == text.count("Changed since the baseline: limits.max_steps: 100 -") == 1
        )
