import gc
import json
import threading
from collections import Counter

import pytest

import scaffoldbench as api
from scaffoldbench.record.folder import Run
from scaffoldbench.record.usage import total_usage
from tests.support.cli import scaffoldbench
from tests.support.sandboxes import KINDS
from tests.support.standin import KEY, Say, StandIn
from tests.support.toy import FIX, LOOK, SONNET, ToyProject, look_then_fix, task_of

SCAFFOLDS = ["bash", "str_replace", "search_replace", "repomap"]
REPLACE = ("str_replace", {"path": "answer.txt", "old_str": "41", "new_str": "42"})
BLOCK = "answer.txt\n<<<<<<< SEARCH\n41\n=======\n42\n>>>>>>> REPLACE\n"


@pytest.mark.docker
@pytest.mark.slow
def test_every_scaffold_resolves_the_starter_suite_with_reference_and_nothing_with_nothing(tmp_path):
    done = scaffoldbench(
        *("run", "--scaffold", ",".join(SCAFFOLDS), "--model", "reference,nothing", "-k", 1),
        *("--runner", "docker", "--out", "out"),
        cwd=tmp_path,
        fresh=True,
    )
    run = Run.load(tmp_path / "out")
    solved = Counter(trial.arm for trial in run.trials if trial.resolved)
    assert len(run.trials) == 48
    assert solved == {f"{scaffold}@reference": 6 for scaffold in SCAFFOLDS}
    assert all(task.image_id.startswith("sha256:") for task in run.manifest.tasks)
    assert "measure no model" in done.stdout


def test_the_real_sdk_drives_every_scaffold_through_faults_and_every_token_is_booked(tmp_path):
    passes = {"t0": 3, "t1": 2, "t2": 0}
    attempts, lock = Counter(), threading.Lock()

    def script(seen):
        if seen.turn == 0:
            return Say(calls=[LOOK, ("bash", {"command": "seq 400"})], thinking="First a look.")
        if seen.turn > 1:
            return "Done."
        with lock:
            # Without bubblewrap, the repository's path differs from one attempt to the next.
            trial = (*seen.tools, *(text.partition("<issue>")[2] or text for text in seen.texts))
            attempts[trial] += 1
            if attempts[trial] > passes[task_of(seen)]:
                return "I give up."
        if "str_replace" in seen.tools:
            return Say(calls=[REPLACE], thinking="Now the fix.")
        return Say(BLOCK) if "SEARCH" in seen.system else Say(calls=[FIX])

    project = ToyProject(tmp_path, tasks=3)
    for task in passes:
        project.write(f"tasks/toy/{task}/repo/answers.py", "def for_the_map(): ...")
    with StandIn(script, faults={0: 429, 1: 529, 2: "cut", 3: "early_end"}, min_cacheable=64) as server:
        project.run("--scaffold", ",".join(SCAFFOLDS), "-k", 3)  # with a key, the default model is Claude

    report, run = project.report(), project.stored()
    assert server.rejected == []
    assert {served.body["model"] for served in server.served} == {"claude-sonnet-5-5"}
    assert total_usage(trial.usage for trial in run.trials) == server.billed
    assert server.billed.cache_read > 0
    billed = server.billed
    dollars = (
        2 * billed.input + 0.1 * billed.cache_read + 2.5 * billed.cache_write + 10 * billed.output
    ) / 1e6
    assert report["spent_usd"] == pytest.approx(dollars)
    assert [arm["arm"] for arm in report["arms"]] == SCAFFOLDS
    for arm in report["arms"]:  # 3, 2 and 0 passes in three attempts
        assert arm["pass_at_k"] == pytest.approx({"1": 5 / 9, "2": 2 / 3, "3": 2 / 3})
        assert arm["pass_hat_k"] == pytest.approx({"1": 5 / 9, "2": (1 + 1 / 3) / 3, "3": 1 / 3})


@pytest.mark.parametrize("kind", KINDS)
def test_no_key_reaches_a_sandbox_or_the_run_folder(tmp_path, kind):
    project = ToyProject(tmp_path, tasks=1, kind=kind)

    def script(seen):
        return "Done." if seen.turn else Say(calls=[("bash", {"command": "env | tee env.txt"})])

    with StandIn(script, faults={0: 401}):  # whose message repeats the key
        outputs = [project.run(expect=3), project.run()]
    stored = b"".join(path.read_bytes() for path in project.out.rglob("*") if path.is_file())
    assert b"PATH=" in stored
    assert KEY.encode() not in stored
    assert all(KEY not in done.stdout + done.stderr for done in outputs)


def test_a_limit_ends_a_trial_and_its_patch_still_counts(tmp_path):
    project = ToyProject(tmp_path, tasks=1)
    with StandIn(look_then_fix):
        project.run("--max-steps", 2)
    [trial] = project.stored().trials
    assert (trial.stop, trial.steps, trial.resolved) == ("max_steps", 2, True)
    assert sorted(path.name for path in (project.out / trial.folder).iterdir()) == [
        "patch.diff",
        "test_output.txt",
        "trace.jsonl",
    ]


def test_a_named_model_never_falls_back_to_reference(tmp_path):
    project = ToyProject(tmp_path)
    assert "ANTHROPIC_API_KEY" in project.run("--model", SONNET, expect=2).stderr
    assert not project.out.exists()


def test_a_dry_run_runs_nothing(tmp_path):
    project = ToyProject(tmp_path)
    assert (
        "12 trials to run"
        in project.run("--model", SONNET, "--scaffold", "bash,repomap", "-k", 3, "--dry-run").stdout
    )
    assert not project.out.exists()


def test_the_python_api_runs_an_experiment_and_loads_it(tmp_path, monkeypatch):
    ToyProject(tmp_path)
    monkeypatch.chdir(tmp_path)
    folder = api.run_experiment(models=["reference", "nothing"], k=2, quiet=True)
    frame = api.load_run(folder)
    assert folder.parent.name == "results"
    assert frame.groupby("arm")["resolved"].sum().to_dict() == {"bash@reference": 4, "bash@nothing": 0}
    assert json.loads((folder / "run.json").read_text())["format_version"] == 2
    assert gc.get_freeze_count() == 0


def test_neither_a_model_nor_its_replay_runs_unisolated_unless_the_user_asks(tmp_path):
    project = ToyProject(tmp_path, tasks=1)
    project.run()
    recorded = project.out.rename(tmp_path / "recorded")
    project.write("runners/auto.toml", '[sandbox]\nkind = "local"')
    no_bubblewrap = project.without_bubblewrap()
    for model in ("openai/any", f"replay/{recorded}"):
        assert "allow_unisolated" in project.run("--model", model, env=no_bubblewrap, expect=2).stderr


@pytest.mark.parametrize(("command", "gradings"), [("sleep 0.01; bash hidden.sh", 1), ("sleep 60", 2)])
def test_identical_patches_are_graded_once_unless_the_tests_timed_out(tmp_path, command, gradings):
    project = ToyProject(tmp_path, tasks=1, test_command=command)
    if gradings > 1:
        with (tmp_path / "tasks/toy/t0/task.toml").open("a") as file:
            file.write("timeout = 0.1\n")
        project.write("tasks/toy/t0/gold.patch", "")  # or its timeout would make this the machine's fault
        project.write("scaffolds/bash.toml", '[agent]\ncommand = "echo 42 > answer.txt"')
    project.run("-k", 2)
    assert sum(trial.grading_seconds > 0 for trial in project.stored().trials) == gradings
