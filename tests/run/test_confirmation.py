"""`nightly` with reruns, against a stand-in model."""

import json
import re
import shutil
import threading

import pytest

from scaffoldbench.analysis.baseline import Results, baseline_of
from scaffoldbench.analysis.nightly_history import add_to_history, history_file, load_history
from scaffoldbench.analysis.pairing import Pairing
from scaffoldbench.analysis.reruns import Reruns
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.record.folder import Run
from scaffoldbench.run.confirmation import choose_control
from tests.support.cli import Command, scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import Say, StandIn
from tests.support.toy import FIX, SONNET, ToyProject, task_of, until

NIGHT = ("nightly", "--model", SONNET, "--out", "results/night")
BASELINE = "results/baselines/nightly.json"


def works_on(*tasks):
    """A model that solves these tasks, unless its prompt is broken."""

    def script(seen):
        can = task_of(seen) in tasks and "Broken." not in json.dumps(seen.body)
        return Say(calls=[FIX]) if can and not seen.turn else Say("Done.")

    return script


USUAL = works_on("t0", "t1", "t2")


def configure(project, gate="confirm_cost_usd = 5\nconfirm_attempts = 2", prompt="Sound."):
    project.write("evals/nightly.toml", f'tasks = "toy"\nscaffolds = ["ours"]\n[gate]\n{gate}\n')
    project.write("scaffolds/ours.toml", f'extends = "bash"\nsystem = "{prompt}"\n')


@pytest.fixture(scope="module")
def with_baseline(tmp_path_factory):
    project = ToyProject(tmp_path_factory.mktemp("baseline"), tasks=4, check_unsolved=False)
    configure(project)
    with StandIn(USUAL):
        scaffoldbench("nightly", "--model", SONNET, "--out", "results/first", cwd=project.root)
    scaffoldbench("baseline", "results/first", cwd=project.root)
    return project.root


@pytest.fixture
def project(with_baseline, tmp_path):
    shutil.copytree(with_baseline, tmp_path, dirs_exist_ok=True)
    return ToyProject(tmp_path, tasks=0, check_unsolved=False)


def night(project, *options, expect=0):
    return scaffoldbench(*NIGHT, *options, cwd=project.root, expect=expect)


def reruns(project):
    return Reruns.load(project.root / "results/night")


def test_a_broken_prompt_is_confirmed_against_the_baselines_own_and_nothing_is_bought_twice(project):
    configure(project, "confirm_cost_usd = 0.000001", prompt="Broken.")
    folder = project.root / "results/night"
    with StandIn(USUAL) as server:
        poor = night(project, expect=3).stdout
        assert poor.startswith("Gate undecided: ours may have regressed, and could not be confirmed")
        assert "its reruns would cost about $" in poor
        assert len(server.served) == 4
        results = re.findall(r"(solve rate|cost).*  (undecided|ok) *\n", poor)
        assert results == [("solve rate", "undecided"), ("cost", "ok")]

        configure(project, prompt="Broken.")
        done = night(project, expect=1)
        # Three tasks twice: one call of tonight's arm, and two of the baseline's. Nobody ever solved t3.
        assert len(server.served) == 4 + 3 * 2 * (1 + 2)
        night(project, expect=1)
        assert len(server.served) == 22
    assert "at most $5.00. The night's limit is $30.00 in all." in done.stderr
    assert "(to resume, add --out results/night)" in done.stderr
    assert done.stdout.startswith("Gate failed: ours has regressed, as its reruns confirm")
    assert "the control: t0 (3/3 -> 0/3), t1 (3/3 -> 0/3), t2 (3/3 -> 0/3)." in done.stdout
    assert "Changed since the baseline: scaffold.system: Sound. -> Broken.." in done.stdout

    own, (again,) = Run.load(folder), reruns(project).runs.values()
    assert (len(own.trials), len(again.trials)) == (4, 12)
    assert {task.attempts for task in baseline_of([own]).arms[0].tasks.values()} == {1}
    _, line = load_history(history_file("nightly", project.root / "results"))
    assert (line.status, line.arms[0].trials) == ("regressed", 4)
    assert line.spent_usd == pytest.approx(own.spent_usd + again.spent_usd)
    assert sum(trial.usage.total for trial in (*own.trials, *again.trials)) == server.billed.total

    listed = json.loads(scaffoldbench("report", "--json", cwd=project.root).stdout)["runs"]
    assert [run["folder"] for run in listed] == ["night", "first"]
    assert listed[0]["spent_usd"] == pytest.approx(line.spent_usd)

    as_nightly_said = stored_gate(folder)
    shutil.rmtree(project.root / "results/history")
    scaffoldbench("gate", folder, cwd=project.root, expect=1)
    assert stored_gate(folder) == as_nightly_said
    assert f"no baseline at {BASELINE}" in scaffoldbench("gate", folder, cwd=folder, expect=2).stderr


def test_a_dry_run_states_the_limit_and_early_stopping_is_refused(project):
    with StandIn(USUAL) as server:
        assert "The night's limit is $30.00 in all." in night(project, "--dry-run").stdout
        configure(project, "confirm_cost_usd = 5\n[early_stop]")
        assert "Remove one of them" in night(project, expect=2).stderr
    assert server.served == []


@pytest.mark.slow
def test_an_experiment_that_does_not_ask_for_reruns_gets_none(project):
    configure(project, "", prompt="Broken.")
    with StandIn(USUAL) as server:
        assert "Reruns:" not in night(project).stderr
    assert len(server.served) == 4
    assert not (project.root / "results/night/confirmation").exists()


@pytest.mark.slow
def test_a_bad_night_that_its_reruns_clear_passes_and_then_serves_as_a_control(project):
    def fails_at_first(seen):
        return Say("Done.") if len(server.served) <= 4 else USUAL(seen)

    with StandIn(fails_at_first) as server:
        text = night(project, "--workers", 1).stdout
    assert "solve rate fell from 75.0% to 0.0%, but" in text
    assert "4 tasks ran 2 more times. There is no control yet" in text
    with StandIn(USUAL):
        scaffoldbench("nightly", "--model", SONNET, "--out", "results/next", cwd=project.root)
    (control,) = Reruns.load(project.root / "results/next").controls.arms.values()
    assert (control.nights, {(t.solved, t.attempts) for t in control.tasks.values()}) == (1, {(0, 1)})


@pytest.mark.slow
def test_reruns_that_were_killed_go_on_where_they_stopped(project):
    configure(project, prompt="Broken.")
    release = threading.Event()

    def hangs_midway(seen):
        if len(server.served) > 12:
            release.wait()
        return USUAL(seen)

    with StandIn(hangs_midway) as server:
        log = project.root / "log"
        process = Command([*NIGHT, "--workers", 1], cwd=project.root, env=None, stdout=log, stderr=log)
        until(lambda: len(server.served) > 12)
        process.kill()
        process.wait()
        release.set()
        said = scaffoldbench("gate", "results/night", "--baseline", BASELINE, cwd=project.root, expect=3)
        assert "of 12 reruns have no verdict" in said.stdout
        night(project, expect=1)
    assert len(server.served) == 22 + 1  # the call whose reply never came


@pytest.mark.slow
def test_reruns_that_cost_more_than_expected_stop_at_their_budget(project):
    configure(project, "confirm_cost_usd = 0.2\nconfirm_attempts = 2", prompt="Broken.")

    def grows_wordy(seen):
        return USUAL(seen) if len(server.served) <= 4 else Say("word " * 3000)

    with StandIn(grows_wordy) as server:
        assert "its reruns did not finish. They have used" in night(project, expect=3).stdout
    assert 0.1 < reruns(project).committed_usd <= 0.2


@pytest.mark.parametrize(
    ("tonight", "can_rerun", "earlier", "nights", "rerun"),
    [
        ("old", False, ["old", "new", "old"], 2, False),
        ("old", False, ["old"] * 12, 10, False),
        ("new", True, ["old", "new"], 1, True),
        ("new", True, ["old"] * 4, 4, False),
        ("new", False, ["old", "between", "new"], 3, False),
    ],
)
def test_which_trials_make_the_control(tmp_path, tonight, can_rerun, earlier, nights, rerun):
    def results(name, version):
        run = make_run(tmp_path / name, {"a": "1 0"}, arm={"behaviour_hash": version})
        add_to_history(tmp_path / f"{name[0]}.jsonl", run, "passed")
        (arm,) = Results.of(run).arms
        return arm.model_copy(update={"info": arm.info.model_copy(update={"id": version})})

    for number, version in enumerate(earlier):
        results(f"e{number}", version)
    pairing = Pairing.of(results("baseline", "old"), results("tonight", tonight))
    control = choose_control(pairing, load_history(tmp_path / "e.jsonl"), 4, can_rerun=can_rerun)
    assert (control.nights, control.tasks["t0"].attempts, control.rerun) == (nights, nights, rerun)


@pytest.mark.slow
def test_arms_share_the_budget_and_only_suspect_ones_run_again(tmp_path):
    project = ToyProject(tmp_path, tasks=3, check_unsolved=False)

    def write(budget, prompt):
        for name in "ab":
            project.write(f"scaffolds/{name}.toml", f'extends = "bash"\nsystem = "{name}: {prompt}"\n')
        gate = f"[gate]\nconfirm_cost_usd = {budget}\nconfirm_attempts = 3"
        project.write("evals/nightly.toml", f'tasks = "toy"\nscaffolds = ["a", "b", "bash"]\n{gate}')

    with StandIn(USUAL):
        write(0, "Sound.")
        scaffoldbench("run", "nightly", "--model", SONNET, "--out", "results/first", cwd=tmp_path)
        scaffoldbench("baseline", "results/first", cwd=tmp_path)
        write(0.03, "Broken.")
        night(project, expect=1)
    statuses = [arm.status for arm in stored_gate(tmp_path / "results/night").arms]
    assert statuses == ["regressed", "incomplete", "passed"]
    assert len(reruns(project).runs) == 1
    assert reruns(project).committed_usd <= 0.03
