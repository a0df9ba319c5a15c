import json

import pytest

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.compare import compare
from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.import_run import import_run
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.compare import ESTIMATED, comparison_tables
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run


@pytest.fixture
def results(tmp_path):
    def build(arms, **options):
        return Results.of(make_run(tmp_path / str(len(list(tmp_path.iterdir()))), arms, **options))

    return build


def only(*runs, **options):
    (comparison,) = compare(*runs, **options).comparisons
    return comparison


def test_two_runs_on_the_same_tasks_get_a_paired_delta_interval_p_value_and_power(tmp_path):
    # Known failure: harnesses print two scores, and leave it to the reader whether the gap is real.
    make_run(tmp_path / "old", {"a": "0 " * 4 + "1 " + "1 0 " * 10})
    make_run(tmp_path / "new", {"b": "1 " * 4 + "0 " + "1 0 " * 10})
    (found,) = json.loads(scaffoldbench("compare", "old", "new", "--json", cwd=tmp_path).stdout)[
        "comparisons"
    ]
    assert (found["baseline"], found["candidate"], found["tasks"]) == ("a", "b", 25)
    assert found["delta"] == pytest.approx(3 / 25)
    assert found["ci"][0] < 0 < found["delta"] < found["ci"][1]
    assert found["p_value"] == found["p_adjusted"] == pytest.approx(2 * 6 / 32)
    assert found["verdict"] == "undecided"
    text = scaffoldbench("compare", "old", "new", cwd=tmp_path).stdout
    assert "Cannot tell: about 120 more tasks needed." in text
    assert "Gained on 4 tasks: t0, t1, t2, t3.\nLost on 1 task: t4." in text


def test_the_holm_correction_decides_the_verdicts(results):
    run = results(
        {"a": "0 " * 9 + "1 " * 9, "b": "1 " * 18, "c": "1 " * 6 + "0 " * 3 + "1 " * 9, "d": "0 " * 18}
    )
    found = compare(run).comparisons
    assert [c.p_value for c in found] == pytest.approx([2 / 512, 2 / 64, 2 / 512])
    assert [c.p_adjusted for c in found] == pytest.approx([6 / 512, 2 / 64, 6 / 512])
    assert [c.conclusion for c in found] == [
        f"{s} points." for s in ("Better by 50.0", "Better by 33.3", "Worse by 50.0")
    ]
    twins = results({"a": "0 " * 6, "b": "1 " * 6, "c": "1 " * 6})
    assert [c.verdict for c in compare(twins).comparisons] == ["undecided", "undecided"]


def test_repeats_of_one_task_are_not_many_tasks(results):
    found = only(results({"a": "0" * 50 + " " + "1" * 50, "b": "1" * 50 + " " + "1" * 50}))
    assert (found.test, found.p_value, found.verdict) == ("sign-flip", 1, "undecided")


def test_cheaper_and_no_worse_is_judged_on_the_private_cache(results):
    def trial(arm, task, attempt):
        private = (1 + task % 3) * {"a": 1, "b": 0.5}[arm]
        return {"cost_usd": {"a": 0.1, "b": 0.4}[arm], "private_cost_usd": private, "usage": Usage(input=100)}

    run = results({"a": "11 10 00 " * 50, "b": "11 01 00 " * 50}, trial=trial)
    found = only(run, margin=5)
    assert found.conclusion == "No worse, within the margin of 5 points; a trial is 50% cheaper."
    assert (found.cost_per_solved_usd.baseline, found.cost_per_solved_usd.candidate) == (4, 2)
    assert found.cost_per_solved_usd.ci[0] < -2 < found.cost_per_solved_usd.ci[1] < 0
    assert found.billed_cost_per_solved_usd.delta == pytest.approx(0.6)
    assert found.tokens_per_solved.baseline == 200
    assert (found.k, found.pass_hat_k.baseline, found.pass_hat_k.delta) == (2, pytest.approx(1 / 3), 0)
    assert only(run).verdict == only(run, margin=1).verdict == "undecided"
    notes = " ".join(comparison_tables(compare(run, margin=5))[0].notes)
    assert "paired permutation (sign-flip) test" in notes
    assert "non-inferiority test" in notes


def test_agreement_on_a_few_tasks_does_not_show_non_inferiority(results):
    assert only(results({"a": "1 " * 6, "b": "1 " * 6}), margin=5).verdict == "undecided"


def test_a_tie_says_what_more_tasks_would_be_for(results):
    tie = results({"a": "1 " * 6, "b": "1 " * 6})
    assert only(tie).conclusion == (
        "Cannot tell: about 3,400 more tasks needed to find a difference of 2 points. "
        "To ask instead whether it is no worse, give `compare` a `--margin`."
    )
    assert only(tie, margin=5).conclusion.endswith("more tasks needed to rule out a loss of 5 points.")


def test_unknown_costs_and_no_solved_task_give_no_figure(results):
    unpriced = only(results({"a": "1 1", "b": "1 1"}, trial=lambda a, t, n: {"cost_usd": 1 if t else None}))
    assert (unpriced.cost_basis, unpriced.cost_per_trial_usd) == (None, None)
    unsolved = only(results({"a": "1 1", "b": "0 0"}, trial=lambda *_: {"cost_usd": 1}))
    assert (unsolved.cost_per_trial_usd.delta, unsolved.cost_per_solved_usd) == (0, None)


def test_estimated_tokens_are_called_estimates(results):
    run = results({"a": "1", "b": "1"}, trial=lambda arm, task, attempt: {"usage_estimated": arm == "b"})
    assert ESTIMATED in comparison_tables(compare(run))[-1].notes


def test_left_out_tasks_and_other_differences_are_reported(results):
    def run(outcomes, model, prompt, steps, version):
        tasks = [TaskInfo(id=f"t{n}", hash=version if n == 3 else "h", image_id=version) for n in range(4)]
        content = {"scaffold": {"system": "Fix it. " * 30 + prompt}}
        arm = {"model": model, "content": content}
        return results(
            {"a": outcomes}, arm=arm, tasks=tasks, limits={"max_steps": steps}, versions={"x": version}
        )

    found = only(run("1 E 1 1", "m1", "Be brief.", 50, "1"), run("1 1 E 0", "m2", "Be kind.", 80, "2"))
    assert (found.tasks, found.delta, found.trials_not_counted) == (1, 0, (1, 1))
    assert {item.why: item.tasks for item in found.left_out} == {
        "no graded trial in the baseline": ["t1"],
        "no graded trial in the candidate": ["t2"],
        "the task itself changed": ["t3"],
    }
    assert found.differences == [
        "model: m1 -> m2",
        'scaffold.system: changed ("brief." -> "kind.")',
        "limits.max_steps: 50 -> 80",
        "version.x: 1 -> 2",
        "images: changed for 1 of 1 tasks",
    ]


def test_arms_pair_across_runs_by_their_names(results):
    old, new = results({"a": "1", "b": "0"}), results({"b": "1", "c": "1"})
    found = compare(old, new)
    assert [(c.baseline, c.candidate) for c in found.comparisons] == [("b", "b")]
    assert len(found.arms_left_out) == 2
    assert [c.candidate for c in compare(old, new, baseline_arm="a").comparisons] == ["b", "c"]


def test_arms_that_differ_only_in_their_labels_are_neither_crossed_nor_pooled(tmp_path):
    def imported(name):
        table = tmp_path / f"{name}.csv"
        table.write_text("task_id,arm,scaffold,model,resolved\nt,cold,s,m,1\nt,hot,s,m,0\n")
        return import_run([table], [], tmp_path / name)

    old, new = imported("old"), imported("new")
    found = compare(Results.of(old), Results.of(new)).comparisons
    assert [(c.baseline, c.candidate, c.delta) for c in found] == [("cold", "cold", 0), ("hot", "hot", 0)]
    pooled = Results.of(old, new).arms
    assert [(arm.info.label, arm.tasks["t"].solved) for arm in pooled] == [("cold", 2), ("hot", 0)]


def test_what_cannot_be_compared_is_refused_with_the_fix(results):
    with pytest.raises(InputError, match="Name a second run"):
        compare(results({"a": "1"}))
    with pytest.raises(InputError, match="Did you mean `bash`"):
        compare(results({"bash": "1", "b": "1"}), baseline_arm="bsh")
    with pytest.raises(InputError, match="--baseline-arm"):
        compare(results({"a": "1", "b": "1"}), results({"c": "1"}))
    with pytest.raises(InputError, match="Run both on the same tasks"):
        compare(results({"a": "1 E", "b": "E 1"}))
