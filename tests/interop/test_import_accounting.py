"""Every trial that was attempted is in the run, whichever of its files exist."""

import json
import shutil
from dataclasses import replace

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.arms import lookalikes
from scaffoldbench.interop.imports.import_run import import_run
from scaffoldbench.record.folder import PATCH, Run
from tests.support.calculator import FIXED, diff, row, row_task
from tests.support.cli import scaffoldbench
from tests.support.imports import PASSING, imported, labels, mini, verdicts, warnings, write

FIX = diff(FIXED).decode()
OTHER_FIX = FIX + diff({"notes.txt": "More.\n"}).decode()
ONE_OF_THREE = {"a": True, "b": False, "c": False}
REPORT = {
    "submitted_ids": ["a", "b", "c"],
    "completed_ids": ["a"],
    "resolved_ids": ["a"],
    "unresolved_ids": [],
    "empty_patch_ids": ["b", "c"],
}


@pytest.fixture(scope="module")
def tasks():
    task = row_task()
    return [replace(task, id=name) for name in "abc"]


def log(task, folder="logs/run_evaluation/r1/acme__m-4.1", patch=FIX):
    files = {"run_instance.log": "", "patch.diff": patch, "test_output.txt": PASSING}
    return {f"{folder}/{task}/{name}": text for name, text in files.items()}


def predictions(model="acme/m-4.1", **patches):
    patches = patches or {"a": FIX, "b": "", "c": None}
    return [{"instance_id": t, "model_name_or_path": model, "model_patch": p} for t, p in patches.items()]


def keyed(rows):
    return {row["instance_id"]: row for row in rows}


def lines(rows):
    return "\n".join(map(json.dumps, rows))


LISTS = {
    "the run report": {"acme__m-4.1.r1.json": REPORT},
    "a renamed report": {"final_report.json": REPORT},
    "preds.json": {"preds.json": keyed(predictions())},
    "JSON lines": {"all_preds.jsonl": lines(predictions())},
    "predictions under another name": {"mine.json": predictions("spelled-otherwise")},
    "the leaderboard's results": {"results/results.json": {"resolved": ["a"], "no_generation": ["b", "c"]}},
    "all of them": {
        "acme__m-4.1.r1.json": REPORT,
        "preds.json": keyed(predictions()),
        "all_preds.jsonl": lines(predictions()),
    },
}


@pytest.mark.parametrize("named", [False, True], ids=["beside", "named"])
@pytest.mark.parametrize("files", LISTS.values(), ids=LISTS)
def test_an_empty_patch_leaves_no_log_and_is_a_failure(tmp_path, tasks, files, named):
    run = imported(tmp_path, log("a") | files, *(["logs", *files] if named else []), tasks=tasks)
    assert (verdicts(run), labels(run), warnings(run)) == (ONE_OF_THREE, ["acme__m-4.1"], "")
    assert [trial.reason for trial in run.trials] == ["", "the patch is empty", "the patch is empty"]


def test_the_harness_own_run_folder_is_imported_with_the_report_above_it(tmp_path):
    about = {"logs/run_evaluation/r1/run.json": {"dataset": "calc", "split": "test"}}
    rows = {"rows.jsonl": lines(row(instance_id=name) for name in "abc")}
    write(tmp_path, log("a") | about | rows | LISTS["the run report"])
    scaffoldbench("import", "logs/run_evaluation/r1", "--tasks", "rows.jsonl", "--out", "run", cwd=tmp_path)
    assert verdicts(Run.load(tmp_path / "run")) == ONE_OF_THREE


def test_with_no_list_the_tasks_without_a_result_are_named(tmp_path, tasks):
    run = imported(tmp_path, log("a"), tasks=tasks)
    assert verdicts(run) == {"a": True}
    assert "`acme__m-4.1` lacks a result for 2 of 3 tasks: b, c." in warnings(run)


def test_without_tasks_another_arm_shows_what_is_missing(tmp_path):
    files = {f"{model}/{task}.traj.json": mini(task, model=model) for model, task in ("xa", "xb", "ya")}
    assert warnings(imported(tmp_path, files)).startswith(
        "`mini-swe-agent y` lacks a result for 1 of 2 tasks: b."
    )


def test_each_run_takes_its_own_list(tmp_path, tasks):
    second = {
        "one/preds.json": predictions(a="", b=OTHER_FIX, c=""),
        "two/preds.json": predictions(),
        "acme__m-4.1.r3.json": {"resolved_ids": [], "unresolved_ids": [], "empty_patch_ids": ["a"]},
    }
    run = imported(
        tmp_path, log("a") | log("b", "logs/run_evaluation/r2/acme__m-4.1", OTHER_FIX) | second, tasks=tasks
    )
    assert verdicts(run) == ONE_OF_THREE | {"a#1": False, "b#1": True, "c#1": False, "a#2": False}


def test_a_run_that_was_graded_in_shards_has_each_trial_once(tmp_path, tasks):
    files = log("a") | log("b", "logs/run_evaluation/r2/acme__m-4.1")
    run = imported(tmp_path, files | {"preds.json": predictions(a=FIX, b=FIX, c="")}, tasks=tasks)
    assert (verdicts(run), warnings(run)) == ({"a": True, "b": True, "c": False}, "")


def test_another_models_lists_stay_another_arm(tmp_path, tasks):
    theirs = {"other.r1.json": REPORT, "preds.json": predictions("other", a=OTHER_FIX, b="", c="")}
    run = imported(tmp_path, log("a") | theirs, tasks=tasks)
    assert [len(run.trials_of(arm)) for arm in run.manifest.arms] == [1, 3]
    assert labels(run) == ["acme__m-4.1", "other"]


def test_a_patch_that_was_never_graded_waits_and_a_stale_log_is_named(tmp_path, tasks):
    run = imported(tmp_path, log("a") | {"preds.json": predictions(a=OTHER_FIX, b=FIX, c="")}, tasks=tasks)
    assert verdicts(run) == {"a": True, "b": "ungraded", "c": False}
    assert run.trials[1].file(run.path, PATCH).read_text() == FIX
    assert "another patch than the logs or trajectories, which were used, for a." in warnings(run)


def test_leaderboard_entries_join_their_own_logs_trajectories_and_results(tmp_path, tasks):
    files = {}
    for entry, solved in (("first", "a"), ("second", "b")):
        files |= log(solved, f"{entry}/logs") | {
            f"{entry}/trajs/{task}.traj.json": mini(task, FIX * (task == solved), model=entry)
            for task in "ab"
        }
        files[f"{entry}/results/results.json"] = {"resolved": [solved], "no_generation": [], "no_logs": []}
        files[f"{entry}/results/resolved_by_repo.json"] = {"acme/calc": {"resolved": 1, "total": 3}}
    run = imported(tmp_path, files, tasks=tasks)
    assert [
        [(t.task_id, t.resolved, t.usage.total) for t in run.trials_of(arm)] for arm in run.manifest.arms
    ] == [
        [("a", True, 110), ("b", False, 110), ("c", False, 0)],
        [("b", True, 110), ("a", False, 110), ("c", False, 0)],
    ]


def test_an_agents_lists_add_the_instances_that_left_no_trajectory(tmp_path):
    run = imported(
        tmp_path,
        {
            "a/a.traj.json": mini("a", FIX),
            "preds.json": keyed(predictions("acme/m", a=FIX, b="", c="", d=FIX)),
            "exit_statuses_1.5.yaml": "instances_by_exit_status:\n  TimeoutExpired: [a, b]\n",
            "exit_statuses_2.5.yaml": "instances_by_exit_status:\n"
            "  Submitted: [a, d]\n  LimitsExceeded: [b, e]\n  CalledProcessError: [c]\n",
        },
    )
    assert verdicts(run) == {"a": "ungraded", "b": False, "c": "infra_error", "d": "ungraded", "e": False}
    assert labels(run) == ["mini-swe-agent acme/m"]
    assert "CalledProcessError" in run.trials[2].error


def test_an_outage_or_an_unfinished_trajectory_is_not_the_agents_failure(tmp_path):
    endings = {"a": "RateLimitError", "b": "", "c": "ValueError"}
    files = {f"{task}.traj.json": mini(task, status=status) for task, status in endings.items()}
    run = imported(tmp_path, files | {"preds.json": predictions("acme/m", a="", c="")})
    assert verdicts(run) == {"a": "infra_error", "b": "ungraded", "c": False}


TWO_SPELLINGS = {
    "a.traj.json": mini("a", model="anthropic/claude-x-20260101"),
    "b.traj.json": mini("b", FIX, model="Claude-X"),
}


def test_the_user_names_the_arm_and_is_told_when_to(tmp_path):
    write(tmp_path / "theirs", TWO_SPELLINGS)
    done = scaffoldbench("import", "theirs", "--out", "apart", cwd=tmp_path)
    said = done.stderr + done.stdout
    assert "look like one arm. To join them, import with --arm NAME" in said
    assert "Warning: `mini-swe-agent Claude-X` lacks a result" in said
    assert "leaves out 1 trial with a patch and no verdict" in said
    scaffoldbench("import", "theirs", "--arm", "mine", "--out", "joined", cwd=tmp_path)
    run = Run.load(tmp_path / "joined")
    assert (labels(run), verdicts(run), warnings(run)) == (["mine"], {"a": "ungraded", "b": "ungraded"}, "")


def test_a_named_arm_makes_attempts_of_several_files(tmp_path):
    files = {"x.json": {"a": True}, "y.json": {"a": False}, "z.csv": "task_id,resolved\na,1\n"}
    run = imported(tmp_path, files, *files, arm="mine")
    assert (labels(run), sorted(verdicts(run).values())) == (["mine"], [False, True, True])
    with pytest.raises(InputError, match="--arm is empty"):
        imported(tmp_path, files, *files, arm=" ")


def test_different_models_are_not_said_to_look_alike(tmp_path):
    run = imported(tmp_path, {f"{m}.traj.json": mini("a", model=m) for m in ("gpt-5", "gpt-5-mini")})
    assert (len(labels(run)), lookalikes(run.manifest.arms)) == (2, [])


def test_a_list_that_cannot_be_read_is_named_by_its_place_in_the_archive(tmp_path):
    write(tmp_path / "theirs", {"a.traj.json": mini("a"), "preds.json": '{"a": {"model_patch": '})
    archive = tmp_path / shutil.make_archive(tmp_path / "night", "gztar", tmp_path / "theirs")
    renamed = archive.rename(tmp_path / "download")
    assert f"Passed over: {renamed}/preds.json, line 1" in warnings(
        import_run([renamed], [], tmp_path / "run")
    )
