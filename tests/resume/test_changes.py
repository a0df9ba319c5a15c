"""What a resumed run does after the user has changed a test, a price, a task or a scaffold."""

import json
from importlib.metadata import version

import pytest

from scaffoldbench import InputError, Interrupted
from scaffoldbench.experiment.behaviour import VERSIONS
from scaffoldbench.record.annotations import Annotation, annotate, annotations_of
from scaffoldbench.record.events import Call
from scaffoldbench.record.usage import total_usage
from tests.support.cli import scaffoldbench
from tests.support.toy import SONNET, ToyProject

UNLISTED = "anthropic/unlisted"


def dollars(usage, prompt, output):
    return (prompt * usage.prompt + output * usage.output) / 1e6


def test_a_corrected_test_grades_the_stored_patches_again(project, resume):
    project.expect_answer("t1", 43)
    resume(scaffolds=["bash", "str_replace"])
    before = project.stored()
    annotate(before, Annotation(**before.trials[-1].key._asdict(), label="odd", note=""))
    assert sorted(project.verdicts().values()) == [False, False, True, True]

    project.expect_answer("t1", 42)
    notice = "test_patch of t1. 2 trials will be graded again, with no model call."
    dry_run = project.run("--dry-run").stdout
    assert notice in dry_run
    assert "0 trials to run" in dry_run
    calls, said = resume()  # names one of the two arms
    after = project.stored()
    assert (calls, notice in said, list(project.verdicts().values())) == (0, True, [True] * 4)
    assert after.spent_usd == before.spent_usd
    assert {(t.folder, t.usage, t.cost_usd) for t in after.trials} == {
        (t.folder, t.usage, t.cost_usd) for t in before.trials
    }
    assert [annotations_of(after).get(t.key) is not None for t in after.trials].count(True) == 1
    assert {(t.ran_with, t.graded_with) for t in after.trials} == {(version("scaffoldbench"),) * 2}

    project.expect_answer("t1", 43)
    assert (resume()[0], sorted(project.verdicts().values())) == (0, [False, False, True, True])


def test_a_new_gold_fix_runs_again_only_the_arms_that_use_it(project, resume):
    project.skip_gold_checks()
    models = {"models": [SONNET, "reference"]}
    resume(**models)
    gold = project.root / "tasks/toy/t0/gold.patch"
    gold.write_text(gold.read_text().replace("+42", "+44"))
    calls, said = resume(**models)
    assert "1 trial will be graded again, with no model call. 1 finished trial will stop" in said
    assert calls == 0
    assert [key for key, resolved in project.verdicts().items() if not resolved] == [
        ("t0", "bash@reference", 0)
    ]


@pytest.mark.parametrize(
    ("file", "text", "notice", "trials"),
    [
        ("tasks/toy/t1/problem_statement.md", "Task t1, reworded.", "statement of t1.", 1),
        ("tasks/toy/t1/repo/new.txt", "", "environment of t1.", 1),
        ("scaffolds/bash.toml", 'extends = "bash"\nsystem = "Go."', "bash (scaffold.system: changed).", 2),
        (
            "scaffolds/bash.toml",
            'extends = "bash"\ntools.bash.description = "Run."',
            "bash (scaffold.tools.bash.description: changed).",
            2,
        ),
        ("evals/smoke.toml", 'tasks = "toy"\nscaffolds = "bash"\nlimits.max_steps = 9', "100 -> 9).", 2),
    ],
)
def test_a_change_that_the_agent_sees_is_named_and_then_run_again(
    project, resume, file, text, notice, trials
):
    resume()
    project.write(file, text)
    notice += f" {trials} finished trial{'s' * (trials > 1)} will stop counting and must run again."
    assert notice in project.run("--dry-run").stdout
    calls, said = resume()
    assert calls == 3 * trials
    assert said.index(notice) < said.index("resolved")


def test_undoing_a_change_brings_the_earlier_trials_back(project, resume):
    resume()
    assert resume(limits={"max_steps": 1})[0] == 2
    calls, said = resume()
    assert (calls, "count again" in said, list(project.verdicts().values())) == (0, True, [True, True])


def test_a_new_price_prices_every_stored_call_again(project, server, resume):
    server.faults = {1: "cut", 2: 401}
    with pytest.raises(Interrupted):  # which leaves tries that are paid for and superseded
        resume(models=[UNLISTED], workers=1)
    resume(models=[UNLISTED])
    project.expect_answer("t1", 43)
    resume(models=[UNLISTED])
    verdicts = project.verdicts()
    assert project.report()["spent_usd"] is None

    for prices in ((2, 10), (3, 1), None, (5, 5)):
        model = f"{UNLISTED}:price={prices[0]}/{prices[1]}" if prices else UNLISTED
        calls, said = resume(models=[model])
        run, report = project.stored(), project.report()
        assert (calls, project.verdicts(), "priced again" in said) == (0, verdicts, True)
        [arm] = report["arms"]
        if not prices:
            assert (report["spent_usd"], arm["cost_usd"], run.known_spend_usd) == (
                None,
                None,
                pytest.approx(0),
            )
            continue
        assert report["spent_usd"] == pytest.approx(dollars(server.billed, *prices)) == run.known_spend_usd
        assert arm["cost_usd"] == pytest.approx(dollars(total_usage(t.usage for t in run.trials), *prices))
        assert arm["cost_usd"] < report["spent_usd"]
        assert sum(line.spent_usd or 0 for line in run.lines) == pytest.approx(report["spent_usd"])
        stored_calls = [call for trial in run.trials for call in run.trace(trial).all(Call)]
        assert {call.model for call in stored_calls} == {model}
        assert sum(call.bill.cost_usd for call in stored_calls) == pytest.approx(arm["cost_usd"])
    lines = len(project.stored().lines)
    resume(models=[model])
    assert len(project.stored().lines) == lines


def test_a_price_change_that_was_cut_short_is_completed_once(project, server, resume):
    resume(models=[f"{SONNET}:price=1/1"])
    manifest = (project.out / "run.json").read_bytes()
    resume(models=[f"{SONNET}:price=2/10"])
    (project.out / "run.json").write_bytes(manifest)
    resume(models=[f"{SONNET}:price=2/10"])
    assert project.stored().spent_usd == pytest.approx(dollars(server.billed, 2, 10))


def test_arms_pair_with_their_baseline_whatever_the_price(project, resume):
    two = {"scaffolds": ["bash", "str_replace"]}
    resume(models=[f"{SONNET}:price=2/10"], **two)
    scaffoldbench("baseline", project.out, "--out", "baseline.json")
    resume(models=[f"{SONNET}:price=1/5"], **two)
    gate = json.loads(scaffoldbench("gate", project.out, "--baseline", "baseline.json", "--json").stdout)
    assert [(arm["status"], arm["tasks"]) for arm in gate["arms"]] == [("passed", 2)] * 2


def test_two_prices_of_one_model_are_refused(project):
    assert "only in price" in project.run("--model", f"{SONNET},{SONNET}:price=1/2", expect=2).stderr


def test_a_new_price_reaches_arms_that_the_command_replaces_or_leaves_out(project, server, resume):
    resume(models=[f"{SONNET}:price=100/200"], scaffolds=["bash", "str_replace"])
    resume(models=[f"{SONNET}:price=1/2"], limits={"max_steps": 50})
    assert project.stored().spent_usd == pytest.approx(dollars(server.billed, 1, 2))


def test_undoing_a_change_after_a_corrected_test_costs_nothing(project, resume):
    resume()
    resume(limits={"max_steps": 1})
    project.expect_answer("t1", 43)
    resume(limits={"max_steps": 1})
    assert (resume()[0], sorted(project.verdicts().values())) == (0, [False, True])


def test_undoing_a_statement_says_that_nothing_runs(project, resume):
    statement = project.root / "tasks/toy/t1/problem_statement.md"
    for text in (original := statement.read_text(), "Task t1, reworded.", original):
        statement.write_text(text)
        calls, said = resume()
    assert (calls, "count again" in said, "run again" in said) == (0, True, False)


def test_another_built_in_experiment_is_the_users_change(project, resume):
    (project.root / "evals/smoke.toml").unlink()
    options = {"tasks": "toy", "scaffolds": ["bash"], "k": 1}
    resume(**options)
    calls, said = resume(experiment="untrusted", **options)
    assert (calls, "Changed:  bash (plant_instruction: False -> True)" in said) == (6, True)


def test_a_trial_whose_line_a_crash_lost_is_known_to_every_command(project, resume):
    resume()
    spent = project.stored().spent_usd
    (project.out / "trials.jsonl").write_text("")
    assert "0 trials to run" in project.run("--dry-run").stdout
    scaffoldbench("import", project.out, "--out", "merged")
    scaffoldbench("grade", "merged")
    project.out = project.root / "merged"
    assert (project.stored().spent_usd, list(project.verdicts().values())) == (
        pytest.approx(spent),
        [True] * 2,
    )


def test_a_run_that_stopped_early_is_graded_again_in_full_and_pays_nothing(tmp_path, server, monkeypatch):
    project = ToyProject(tmp_path, tasks=16, workers=2)
    project.experiment(f'models = ["{SONNET}", "nothing"]\n[early_stop]')
    project.run_here()
    verdicts, calls = project.verdicts(), len(server.served)
    assert len(verdicts) < 32
    for number in range(16):
        project.write(
            f"tasks/toy/t{number}/task.toml", '[source]\npath = "repo"\n[tests]\ncommand = "sh hidden.sh"'
        )
    monkeypatch.setitem(VERSIONS, "loop", 2)  # nor does an upgrade make it unfinished
    project.run_here()
    assert (project.verdicts(), len(server.served)) == (verdicts, calls)
    for number in range(16):
        project.expect_answer(f"t{number}", 43)
    with pytest.raises(InputError, match="cannot mix"):  # now it has not decided, and would need more trials
        project.run_here()
    assert len(server.served) == calls


@pytest.mark.slow
def test_an_early_stops_conclusion_goes_with_the_arm_that_it_was_about(tmp_path, server):
    project = ToyProject(tmp_path, tasks=16, workers=2)
    project.write("scaffolds/mine.toml", 'extends = "bash"\n[tools.bash]\nenabled = false\n[tools.grep]\n')
    project.experiment('scaffolds = ["bash", "mine"]\nk = 1\n[early_stop]')
    project.run_here()
    assert "`mine` is worse" in project.report()["stopped_early"]["conclusion"]
    project.write("scaffolds/mine.toml", 'extends = "bash"\n[tools.grep]\n')
    project.run_here(select={"ids": ["t0"]})
    assert "no longer holds: `mine` changed" in project.report()["stopped_early"]["conclusion"]
    project.run_here()
    assert project.report()["stopped_early"] is None
