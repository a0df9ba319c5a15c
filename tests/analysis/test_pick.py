import csv
import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.analysis.history import History
from scaffoldbench.analysis.pick import pick
from scaffoldbench.analysis.significance import mcnemar_p
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.record.usage import Usage
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run

# Each system passes the tasks up to its own strength, of 0 to 20.
LADDER = {f"s{level}": " ".join("01"[task < level] for task in range(20)) for level in range(1, 18)}
TWINS = {"a": "1 1 1 0", "b": "1 1 1 0", "c": "0 0 1 0", "d": "0 0 1 0"}


def numbers(ids):
    return [int(task_id[1:]) for task_id in ids]


def test_the_tasks_suit_the_strength_in_question(tmp_path):
    make_run(tmp_path, LADDER)

    def picked(*options):
        return numbers(
            scaffoldbench("tasks", "pick", "--from", tmp_path, "--size", 3, *options).stdout.split()
        )

    assert min(picked()) >= 14
    assert max(picked("--like", "s3")) <= 5
    assert set(picked("--strength", 50)) <= set(range(7, 13))


@pytest.mark.parametrize(
    "spend", [lambda amount: {"cost_usd": amount}, lambda amount: {"usage": Usage(input=amount)}]
)
@pytest.mark.parametrize("dear", [0, 1])
def test_of_two_like_tasks_the_cheaper_is_picked(tmp_path, spend, dear):
    def trial(arm, task, attempt):
        # One arm has other prices, and one has no known cost at the dear task.
        return spend(0 if (arm, task) == ("b", dear) else (100 if arm == "a" else 1) * (1 + (task == dear)))

    assert numbers(pick(History.of([make_run(tmp_path, TWINS, trial=trial)]), 1).ids) == [1 - dear]


def test_a_task_that_is_cheap_and_tells_nothing_is_not_picked(tmp_path):
    arms = {f"{name}{copy}": text for name, text in TWINS.items() for copy in range(3)}
    run = make_run(tmp_path, arms, trial=lambda arm, task, attempt: {"cost_usd": 1e-6 if task == 2 else 1})
    assert sorted(numbers(pick(History.of([run]), 2).ids)) == [0, 1]


def test_trials_with_no_verdict_are_not_failures(tmp_path):
    history = History.of([make_run(tmp_path, {"a": "1E1 EU- 0", "b": "- E 01"})])
    assert history.tasks == ["t0", "t2"]
    assert (history.attempts.tolist(), history.solved.tolist()) == ([[2, 1], [0, 2]], [[2, 0], [0, 1]])


def test_an_arm_that_passed_its_only_tasks_is_not_the_strongest(tmp_path):
    run = make_run(tmp_path, LADDER | {"lucky": "- " * 19 + "1"})
    assert pick(History.of([run]), 3).nearest == "s17"


def test_runs_on_different_tasks_are_pooled_in_any_order(tmp_path):
    other_tasks = [TaskInfo(id=name) for name in ("t2", "t3", "u0", "u1")]
    paths = [
        make_run(tmp_path / "one", TWINS).path,
        make_run(tmp_path / "two", {"a": "1 0 1 0", "e": "1 0 0 1"}, tasks=other_tasks).path,
        make_run(tmp_path / "check", {"reference": "1 1 1 1 1"}, arm={"measures_model": False}).path,
    ]
    first = scaffoldbench("tasks", "pick", "--from", *paths, "--size", 6)
    again = scaffoldbench("tasks", "pick", "--size", 6, "--from", paths[1], "--from", *paths)
    assert first.stdout == again.stdout
    assert sorted(first.stdout.split("\n")) == ["", "t0", "t1", "t2", "t3", "u0", "u1"]
    for words in ("from 5 arms", "measure no model: reference", "few arms", "not the whole suite's"):
        assert words in first.stderr


def test_results_on_an_earlier_version_of_a_task_are_left_out(tmp_path):
    runs = [
        make_run(tmp_path / name, {name: "1"}, tasks=[TaskInfo(id="t0", hash=name)])
        for name in ("old", "new")
    ]
    history = History.of(runs[::-1])
    assert (history.systems, history.notes) == (
        ["new"],
        ["Left out, 1 trial of a task that has changed since."],
    )


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [
        (TWINS, ["--size", 5], "a verdict on only 4 tasks"),
        (TWINS, ["--size", 1, "--tasks", "starter"], "only 0 of those tasks"),
        (TWINS, ["--size", 1, "--like", "z"], "no arm `z`"),
        (TWINS, ["--size", 1, "--strength", 0.7], "from 1 to 99"),
        (TWINS, ["--size", 1, "--strength", "nan"], "from 1 to 99"),
        (TWINS, ["--size", 1, "--strength", 70, "--like", "a"], "Give one"),
        ({"a": "E U"}, ["--size", 1], "no graded trial"),
    ],
)
def test_bad_input_is_named_and_prints_no_id(tmp_path, arms, options, message):
    done = scaffoldbench("tasks", "pick", "--from", make_run(tmp_path, arms).path, *options, expect=2)
    assert (message in done.stderr, done.stdout) == (True, "")


@given(st.integers(1, 5), st.integers(1, 8), st.integers(0, 10**6))
def test_any_history_gives_a_ranking_that_ignores_the_order_of_systems(systems, tasks, seed):
    random = np.random.default_rng(seed)
    attempts = random.integers(0, 4, (systems, tasks))
    attempts[0], attempts[:, 0] = np.maximum(attempts[0], 1), np.maximum(attempts[:, 0], 1)
    arrays = {
        "attempts": attempts,
        "solved": random.binomial(attempts, 0.5),
        "spend": attempts * random.choice([0, 1e-3, 50], attempts.shape),
    }
    history = History(list(map(str, range(systems))), [f"t{n}" for n in range(tasks)], **arrays)
    whole = pick(history, tasks, solve_rate=0.6)
    assert sorted(whole.ids) == history.tasks
    assert (whole.cost_share, whole.information_share) == pytest.approx((1, 1))
    backwards = replace(history, **{name: array[::-1] for name, array in arrays.items()})
    assert pick(backwards, 1, solve_rate=0.6).ids == whole.ids[:1]


@pytest.mark.slow
def test_a_quarter_of_verified_keeps_most_later_verdicts(shared_data, tmp_path):
    scaffoldbench("import", shared_data / "verified_history.csv.gz", "--out", tmp_path)
    ids = scaffoldbench("tasks", "pick", "--from", tmp_path, "--size", 125).stdout.split()
    assert len(json.loads((tmp_path / "run.json").read_text())["arms"]) == 123

    with gzip.open(shared_data / "verified_2026_costs.csv.gz", "rt") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["agent"], row["model"], row["instance_id"]))
    solved = np.reshape([float(row["resolved"] or 0) for row in rows], (23, 500))
    cost = np.reshape([float(row["cost_usd"] or 0) for row in rows], (23, 500))
    picked = np.array([row["instance_id"] in ids for row in rows[:500]])
    gains = np.subtract(*solved[np.array(np.triu_indices(23, 1))])

    def verdicts(differences):
        return np.sign(differences.sum(1)) * (mcnemar_p(differences) <= 0.05)

    whole, part = verdicts(gains), verdicts(gains[:, picked])
    assert (np.count_nonzero(whole), picked.sum()) == (122, 125)
    assert (part == whole)[whole != 0].mean() >= 0.8
    assert cost[:, picked].sum() <= cost.sum() / 3
    equal = np.tile(gains[:, picked], (40, 1)) * np.random.default_rng(0).choice([-1, 1], (40 * 253, 125))
    assert np.count_nonzero(verdicts(equal)) <= 0.05 * len(equal)
