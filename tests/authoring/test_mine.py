import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scaffoldbench.authoring.mine.log import read_mining_log
from scaffoldbench.cli.commands.tasks.mine import command
from scaffoldbench.record.folder import Run
from scaffoldbench.sandbox.shell_sandbox import ShellSandbox
from scaffoldbench.task.folder import load_suite
from scaffoldbench.task.patches import changed_paths
from tests.support.cli import scaffoldbench
from tests.support.history import History
from tests.support.standin import Say, StandIn

PYPROJECT = """\
[project]
name = "shop"
version = "1.0"
description = "A shop."
dependencies = {}

[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
"""
# It passes only in a commit's first run. A sandbox keeps nothing, so `count_runs` tells it which that is.
FLAKY = "\ndef test_flaky():\n    assert __import__('os').environ['RUN'] == '1'\n"
DATED = "\nimport time\nglobals()[time.strftime('test_on_%Y%m%d')] = lambda: None\n"

PLAIN = "A cart's total should count every item, also the first"
MERGE = "Merge pull request #7 from fork/tax"
RENAME = "Rounding a price drops its cents, and should keep two places"
DEPENDENCY = "Labels of bytes should be shown as text to the customer"


def check(module, expression):
    return f"from shop import {module}\n\ndef test_it():\n    assert {expression}\n"


def grow(history):
    cart = check("cart", "cart.total([]) == 0")
    history.commit(
        "Start",
        {
            "pyproject.toml": PYPROJECT.format([]),
            "src/shop/__init__.py": "",
            "src/shop/cart.py": "def total(items):\n    return sum(items[1:])\n",
            "src/shop/tax.py": "RATE = 0\n",
            "src/shop/label.py": "show = str\n",
            "src/shop/money.py": "def rounded(price):\n    return round(price)\n",
            "tests/test_cart.py": cart,
            "tests/test_cash.py": check("money", "money.rounded(1) == 1") + "\n# Prices are in euros.\n" * 5,
        },
    )
    cart += "\ndef test_first():\n    assert cart.total([1, 2]) == 3\n"
    fix = "def total(items):\n    return sum(items)\n"
    history.commit(PLAIN, {"src/shop/cart.py": fix, "tests/test_cart.py": cart})
    history.git("switch", "--create", "tax")
    history.commit("Test the tax", {"tests/test_tax.py": check("tax", "tax.RATE == 20") + FLAKY + DATED})
    history.commit("Set the tax", {"src/shop/tax.py": "RATE = 20\n"})
    history.git("switch", "main")
    history.commit("Write a guide", {"README.md": "A shop.\n", "docs/conf.py": "x = 1\n"})
    history.merge("tax", f"{MERGE}\n\nTax")
    history.git("mv", "tests/test_cash.py", "tests/test_money.py")
    money = (history.path / "tests/test_money.py").read_text()
    history.commit(
        RENAME,
        {
            "src/shop/money.py": "def rounded(price):\n    return round(price, 2)\n",
            "tests/test_money.py": money + "def test_cents():\n    assert money.rounded(1.25) == 1.25\n",
        },
    )
    history.commit(
        "Tidy", {"src/shop/cart.py": f"# Carts.\n{fix}", "tests/test_cart.py": f"# Carts.\n{cart}"}
    )
    history.commit(
        DEPENDENCY,
        {
            "pyproject.toml": PYPROJECT.format(["six"])
            .replace("flit_core", "hatchling")
            .replace("buildapi", "build"),
            "src/shop/label.py": "from six import ensure_text as show\n",
            "tests/test_label.py": check("label", "label.show(b'a') == 'a'"),
        },
    )
    history.commit("Race", {"src/shop/race.py": "x = 1\n", "tests/test_race.py": FLAKY})
    history.git("mv", "src/shop/tax.py", "src/shop/vat.py")
    history.commit("Rename", {"tests/test_tax.py": check("vat", "vat.RATE == 20")})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mine(repository, out, *options, expect=0):
    done = scaffoldbench("tasks", "mine", repository, "--out", out, "--json", *options, expect=expect)
    return json.loads(done.stdout) if done.stdout else done.stderr


@pytest.fixture
def unisolated(tmp_path):
    """Options for the quickest sandbox that every machine has."""
    runner = tmp_path / "runner.toml"
    runner.write_text('[sandbox]\nkind = "local"\nallow_unisolated = true\n')
    return "--runner", runner, "--repeats", 2


@pytest.fixture
def count_runs(monkeypatch):
    runs, run = [], ShellSandbox.run

    def numbered(sandbox, script, **options):
        if "-m pytest" in script:
            # Without bubblewrap, each sandbox has a different `tmpdir`.
            runs.append(same := script.replace(sandbox.tmpdir, ""))
            script = f"RUN={runs.count(same)} {script}"
        return run(sandbox, script, **options)

    monkeypatch.setattr(ShellSandbox, "run", numbered)
    monkeypatch.setattr("signal.signal", lambda *_: None)


@pytest.mark.slow
def test_a_history_gives_exactly_the_right_tasks(tmp_path, unisolated, count_runs):
    history = History(tmp_path / "shop")
    grow(history)
    before, out = contents(history.path), tmp_path / "out"

    command(history.path, out, limit=1, repeats=2, runner=str(unisolated[1]))
    assert [task.statement for task in load_suite(out)] == [DEPENDENCY]
    command(history.path, out, repeats=2, runner=str(unisolated[1]))

    assert {entry.subject: entry.outcome for entry in read_mining_log(out)} == {
        "Rename": "only_renames",
        "Race": "flaky",
        DEPENDENCY: "task",
        "Tidy": "unsound",
        RENAME: "task",
        MERGE: "task",
        "Write a guide": "no_source",
        PLAIN: "task",
        "Start": "no_parent",
    }
    assert len(read_mining_log(out)) == 9, "the second command tried no commit again"
    assert contents(history.path) == before
    by_id = {task.id: task for task in load_suite(out)}
    plain, merge, rename, dependency = (
        by_id.pop(f"shop-{history.ids[subject][:10]}") for subject in (PLAIN, MERGE, RENAME, DEPENDENCY)
    )
    assert not by_id
    assert (plain.statement, plain.recipe.source.commit) == (PLAIN, history.ids["Start"])
    assert plain.fail_to_pass == ("tests.test_cart::test_first",)
    assert plain.pass_to_pass == ("tests.test_cart::test_it",)
    assert merge.recipe.source.commit == history.ids["Write a guide"]
    assert changed_paths(merge.gold_patch) == ["src/shop/tax.py"]
    assert changed_paths(merge.test_patch) == ["tests/test_tax.py"]
    assert (merge.fail_to_pass, merge.pass_to_pass) == (("tests.test_tax::test_it",), ())
    assert rename.fail_to_pass == ("tests.test_money::test_cents",)
    assert changed_paths(rename.test_patch) == ["tests/test_cash.py", "tests/test_money.py"]
    assert plain.recipe.pip == merge.recipe.pip == rename.recipe.pip
    assert "pytest==8.4.1" in plain.recipe.pip, "the newest release on 1 July 2025"
    assert set(dependency.recipe.pip) - set(plain.recipe.pip) == {"six==1.17.0"}
    flagged = (out / "flagged.txt").read_text().splitlines()[1:]
    assert flagged == [f"{merge.id}  # says too little: only 1 word"]


@pytest.mark.slow
def test_another_right_fix_passes_once_the_test_of_private_code_is_left_out(tmp_path, unisolated):
    history, out = History(tmp_path / "shop"), tmp_path / "out"
    code = "_seen = []\n\ndef total(items):\n    return sum(items[1:])\n"
    history.commit("Start", {"requirements.txt": "", "cart.py": code})
    fixed = code.replace("return sum(items[1:])", "_seen.append(items)\n    return sum(items)")
    tests = "import cart\n\ndef test_first():\n    assert cart.total([1]) == 1\n"
    tests += "\ndef test_seen():\n    cart.total([])\n    assert cart._seen\n"
    history.commit(PLAIN, {"cart.py": fixed, "tests/test_cart.py": tests})
    (entry,) = mine(history.path, out, "--limit", 1, *unisolated)["commits"]
    assert (entry["left_out"], entry["flags"]) == (["tests.test_cart::test_seen"], [])
    scaffoldbench("tasks", "check", out, "--relist", *unisolated)
    (task,) = load_suite(out)
    assert task.fail_to_pass == ("tests.test_cart::test_first",)

    history.git("checkout", "HEAD~")
    (history.path / "cart.py").write_text("total = sum\n")
    prediction = {
        "instance_id": task.id,
        "model_patch": history.git("diff") + "\n",
        "model_name_or_path": "x",
    }
    (tmp_path / "other.jsonl").write_text(json.dumps(prediction))
    grading = ("--tasks", out, "--predictions", tmp_path / "other.jsonl", "--out", tmp_path / "run")
    scaffoldbench("grade", *grading, *unisolated[:2])
    assert [trial.resolved for trial in Run.load(tmp_path / "run").trials] == [True]


def shell_history(path):
    history = History(path)
    history.commit("Start", {"greet.sh": "echo helo\n", "part.sh": "echo by\n"})
    history.commit("Greet", {"greet.sh": "echo hello\n", "tests/a b.sh": '[ "$(sh greet.sh)" = hello ]\n'})
    history.commit("Part", {"part.sh": "echo bye\n", "tests/part.sh": '[ "$(sh part.sh)" = bye ]\n'})
    return history


SHELL = ("--test-command", "sh {files}")


def test_five_commands_lead_from_a_repository_to_a_gated_night(tmp_path):
    history = shell_history(tmp_path / "greeter")
    history.commit(PLAIN, {"total.sh": "true\n", "tests/total.sh": "sh total.sh\n"})
    scaffoldbench("init", cwd=history.path)
    runner = history.path / "runners/ours.toml"
    runner.write_text(runner.read_text().replace('"auto"', '"local"\nallow_unisolated = true'))
    mining = ("tasks", "mine", ".", "--out", "tasks/nightly", "--runner", "ours", *SHELL)
    assert "3 tasks from 4 commits" in scaffoldbench(*mining, cwd=history.path).stdout
    scaffoldbench("run", "nightly", "--out", "results/first", cwd=history.path)
    trials = [(trial.task_id, trial.resolved) for trial in Run.load(history.path / "results/first").trials]
    assert trials == [(f"greeter-{history.ids[PLAIN][:10]}", True)] * 3, "the other two are flagged"
    scaffoldbench("baseline", "results/first", cwd=history.path)

    history.commit("Add the lab", {})
    assert "results/first" not in history.git("ls-files")
    history.git("clone", ".", "../clone")
    shutil.rmtree(history.path)
    scaffoldbench("nightly", "--baseline", "results/baselines/nightly.json", cwd=tmp_path / "clone")


def test_a_resume_keeps_edits_and_deletions_and_mends_a_crash(tmp_path, unisolated):
    history, out = shell_history(tmp_path / "greeter"), tmp_path / "out"
    edited, deleted = sorted(mine(history.path, out, *SHELL, *unisolated)["tasks"])
    (out / edited / "problem_statement.md").write_text("Reworded.")
    shutil.rmtree(out / deleted)
    (out / edited).rename(out / f".{edited}")  # as after a crash between the log's line and the folder
    assert mine(history.path, out, *SHELL, *unisolated, "--max-lines", 9)["tasks"] == [edited]
    assert [task.statement for task in load_suite(out)] == ["Reworded."]


def test_a_cherry_pick_is_one_task_and_a_failed_build_is_tried_again(tmp_path, unisolated):
    history, out = shell_history(tmp_path / "greeter"), tmp_path / "out"
    history.commit("Undo", {"part.sh": "echo by\n", "tests/part.sh": None})
    history.git("cherry-pick", history.ids["Part"])
    failed = mine(history.path, out, *SHELL, *unisolated, "--setup", "echo no luck; false", expect=3)
    assert all("no luck" in entry["detail"] for entry in failed["commits"] if entry["subject"] == "Greet")
    found = mine(history.path, out, *SHELL, *unisolated)
    outcomes = sorted(entry["outcome"] for entry in found["commits"])
    assert outcomes == ["duplicate", "no_parent", "no_tests", "task", "task"]


def test_progress_names_each_stage_and_a_dropped_commit_says_what_would_rescue_it(tmp_path, unisolated):
    history, out = shell_history(tmp_path / "greeter"), tmp_path / "out"
    history.commit("Tidy", {"part.sh": "echo  bye\n", "tests/tidy.sh": "true\n"})
    history.commit("Lack", {"part.sh": "echo bye\n", "tests/lack.sh": "absent-tool\n"})
    history.commit("Grow", {"greet.sh": "\n" * 600, "tests/grow.sh": "true\n"})
    done = scaffoldbench("tasks", "mine", history.path, "--out", out, "--limit", 1, *SHELL, *unisolated)
    log = {entry.subject: entry for entry in read_mining_log(out)}
    assert log["Grow"].rescue == "--max-lines 601"
    assert "absent-tool: not found" in log["Lack"].detail
    assert "--apt" in log["Lack"].rescue
    assert log["Tidy"].detail == "Its tests pass without the fix too."
    assert f"what would rescue it: {log['Tidy'].rescue}" in done.stderr
    assert "--max-lines 601" in done.stdout
    stages = [line[11:] for line in done.stderr.splitlines() if line.startswith(history.ids["Part"][:10])]
    assert stages[:3] == ["Part", "building its environment", "testing with the fix and without"]


def test_a_given_command_runs_where_the_detected_toolchain_cannot_be_had(tmp_path, unisolated):
    history = shell_history(tmp_path / "greeter")
    history.commit("Wave", {"go.mod": "", "wave.sh": "true\n", "tests/wave.sh": "sh wave.sh\n"})
    with unisolated[1].open("a") as runner:
        runner.write(f'conda_channel = "{(tmp_path / "absent").as_uri()}"\n')
    (entry,) = mine(history.path, tmp_path / "out", "--limit", 1, *SHELL, *unisolated)["commits"]
    assert entry["outcome"] == "task"
    assert "Its Go environment could not be built" in entry["notes"][0]


def test_a_model_writes_the_statements_and_its_tokens_are_booked(tmp_path, unisolated):
    history, out = shell_history(tmp_path / "greeter"), tmp_path / "out"
    issue = "The farewell that the program prints is misspelt, and should be the word bye."
    replies = iter([Say(issue), Say("")])
    with StandIn(lambda seen: next(replies)) as server:
        options = ("--model", "anthropic/claude-sonnet-5-5", "--workers", 1)
        mine(history.path, out, *SHELL, *unisolated, *options)
    assert {task.statement for task in load_suite(out)} == {issue, "Greet"}
    part, greet, _ = read_mining_log(out)
    assert part.usage + greet.usage == server.billed
    assert part.cost_usd > 0
    assert not part.flags
    assert "the model wrote none" in greet.flags[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "--out", "out"], "nowhere: no such folder"),
        ([".", "--out", "out"], "not a git repository"),
        (["repo", "--out", "out", "--rev", "v9"], "there is no commit `v9`"),
        (["repo", "--out", "repo"], "cannot hold a suite"),
        (["repo", "--out", "out", "--dockerfile", "repo/greet.sh"], "the image could hold the fixes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    shell_history(tmp_path / "repo")
    assert message in scaffoldbench("tasks", "mine", *arguments, cwd=tmp_path, expect=2).stderr
    assert not list(Path(tmp_path).rglob("mining.jsonl"))


def test_a_signal_stops_it_resumably(tmp_path, unisolated):
    history, out = shell_history(tmp_path / "greeter"), tmp_path / "out"
    arguments = ["tasks", "mine", history.path, "--out", out, "--test-command", "sleep 500", *unisolated]
    line = [sys.executable, "-m", "scaffoldbench", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(said for said in process.stderr if "testing" in said)
        process.terminate()
        assert "The same command resumes" in process.stderr.read()
    assert process.returncode == 3
    assert {entry.outcome for entry in read_mining_log(out)} <= {"no_parent"}
