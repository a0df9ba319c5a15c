import json
import re
import shlex
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.run_report import RunReport, print_report
from scaffoldbench.report.table import Command
from tests.support.browser import MARKUP, clipped, is_inert
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run

PRICES = {"cheap": 0.25, "dear": 2.0}


def solves(solved, of=40, k=1):
    return f"{'1' * k} " * solved + f"{'0' * k} " * (of - solved)


@pytest.fixture
def run(tmp_path):
    def make(arms, flagged=(), **manifest):
        def trial(arm, task, attempt):
            cost = PRICES.get(arm, 1.0)
            failed = arms[arm].split()[task][attempt] == "0"
            return {
                "usage": Usage(input=int(1000 * cost), cache_read=90_000, output=500),
                "cost_usd": cost,
                "spent_usd": cost,
                "private_cost_usd": cost * 1.1,
                "steps": 9,
                "cause": ("no_patch" if task % 4 == 3 else "not_fixed") if failed else None,
                "reason": MARKUP if failed else "",
                "flags": [Flag(kind="hard_codes_tests", evidence="x")] * ((arm, task) in flagged),
                "diagnosed": True,
            }

        return make_run(tmp_path / f"run {len(list(tmp_path.iterdir()))}", arms, trial=trial, **manifest)

    return make


def answer(run, **options):
    return RunReport.of(run, **options).answer


@pytest.mark.parametrize(
    ("solved", "margin", "headline"),
    [
        ({"a": 20, "b": 10, "c": 32}, None, "Ship c: it beats a by 30.0 points"),
        ({"a": 20, "dear": 32, "cheap": 32}, None, "Ship cheap: it beats a by 30.0 points"),
        ({"a": 30, "b": 10, "c": 20}, None, "Keep a: it beats c by 25.0 points, and every other arm too"),
        ({"a": 20, "b": 5, "c": 22}, None, "Cannot tell yet: c leads a by 5.0 points, which may be chance"),
        ({"a": 20, "b": 19}, None, "Cannot tell yet: a leads b by 2.5 points, which may be chance"),
        ({"a": 20, "cheap": 20}, None, "Cannot tell yet: cheap and a are level"),
        ({"a": 20, "cheap": 20}, 15, "Ship cheap: it costs less than a and is no worse, within 15 points"),
        (
            {"a": 20, "dear": 20},
            15,
            "Keep a: dear is no worse, within 15 points, but is not shown to be cheaper",
        ),
        (
            {"a": 20, "dear": 24, "b": 10},
            15,
            "Cannot tell yet: dear leads a by 10.0 points, which may be chance",
        ),
        ({"a": 30}, None, "a solves 75.0% of 40 tasks"),
    ],
)
def test_the_headline_says_what_to_ship(run, solved, margin, headline):
    stored = run({arm: solves(number) for arm, number in solved.items()})
    assert answer(stored, margin=margin).headline == headline


def test_the_answer_gives_the_gain_the_cost_the_certainty_and_the_runner_up(run):
    notes = answer(run({"a": solves(20), "cheap": solves(30), "dear": solves(32)})).as_table().notes
    assert notes[:2] == [
        "Solve rate: +30.0 points for dear: 80.0% against 50.0%.",
        "Cost: +100% per trial: $2.20 against $1.10.",
    ]
    assert notes[2].endswith("on 40 tasks (p = 0.0010).")  # 12 gained and none lost, in 2 comparisons
    assert notes[3] == "Within noise of its solve rate: cheap (-5.0 points, and costs less: -88%)."


def test_an_open_question_has_the_price_of_settling_it_and_the_options_that_do(run):
    stored = run({"a": solves(20, k=2), "dear": solves(23, k=2)}, experiment={"select": {"sample": 40}})
    report = RunReport.of(stored)
    more = report.decision.follow_up
    assert more.cost_usd == more.tasks * 2 * (1 + 2)
    (options,) = (shlex.split(note) for note in report.answer.notes if isinstance(note, Command))
    assert options[:5] == ["--sample", str(40 + more.tasks), "--out", str(stored.path), "--max-cost"]
    assert float(options[5]) > stored.spent_usd + more.cost_usd


def test_no_larger_sample_is_advised_from_a_suite_that_is_used_up(run):
    stored = run({"a": solves(20), "dear": solves(23)}, experiment={"select": {"sample": 100}})
    assert answer(stored).notes[-1].startswith("This run has every task that was selected")


def test_the_advice_to_give_a_margin_works_when_pasted(run):
    stored = run({"a": solves(100, 200), "cheap": solves(100, 200)})
    command = shlex.split(answer(stored).notes[-1])
    assert scaffoldbench(*command[1:]).stdout.startswith("Ship cheap: it costs less than a and is no worse")


def test_a_win_that_rests_on_flagged_passes_is_not_called_one(run):
    arms = {"a": solves(20), "b": solves(32)}
    found = answer(run(arms, flagged=[("b", task) for task in range(22, 32)]))
    assert found.headline == "Read the flagged passes first: the answer depends on them"
    assert answer(run(arms, flagged=[("b", 31)])).headline.startswith("Ship b")


def test_an_unfinished_run_and_a_built_in_model_ship_nothing(run):
    unfinished = answer(run({"a": solves(0, 20) + "- " * 20, "b": solves(20, 20) + "E " * 20}))
    assert unfinished.headline == "Unfinished: so far, b leads a by 100.0 points"
    built_in = run({"a": solves(0), "b": solves(40)}, arm={"model": "reference", "measures_model": False})
    assert answer(built_in).headline == "Harness check: 40 of 80 trials solved"
    assert RunReport.of(built_in).decision is None


def test_one_unfinished_arm_of_many_holds_back_the_decision_that_a_script_reads(run):
    stored = run({"a": solves(5), "b": solves(25, 25) + "E " * 15, "c": solves(5), "d": solves(5)})
    shown = RunReport.of(stored).as_json()
    assert (shown["decision"]["outcome"], shown["decision"]["unfinished"]) == ("undecided", ["b"])
    assert shown["answer"].startswith("Unfinished")


@pytest.mark.parametrize(("model", "start"), [("m", "Ship b: it uses fewer tokens"), ("other", "Keep a")])
def test_fewer_tokens_of_another_model_are_no_saving(tmp_path, model, start):
    def trial(arm, task, attempt):
        return {"usage": Usage(input=1000 if arm == "a" else 500), "cost_usd": 0 if arm == "a" else 2}

    arms = [{"id": "a", "label": "a", "model": "m"}, {"id": "b", "label": "b", "model": model}]
    stored = make_run(tmp_path, {"a": solves(20), "b": solves(20)}, trial=trial)
    manifest = stored.manifest.model_validate(stored.manifest.model_dump() | {"arms": arms})
    assert answer(replace(stored, manifest=manifest), margin=15).headline.startswith(start)


def test_the_experiments_own_baseline_arm_and_margin_are_the_defaults(run):
    settings = {"early_stop": {"baseline_arm": "a", "margin": 15}}
    stored = run({"cheap": solves(20), "a": solves(20)}, experiment=settings)
    assert answer(stored).headline.startswith("Ship cheap")
    assert (
        "Did you mean `cheap`"
        in scaffoldbench("report", stored.path, "--baseline-arm", "chep", expect=2).stderr
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.text("10EU-", min_size=2, max_size=2), min_size=7, max_size=7), min_size=1, max_size=3
    )
)
def test_any_run_has_a_report_that_says_each_caveat_once(tmp_path_factory, outcomes):
    arms = {f"arm{number}": " ".join(tasks) for number, tasks in enumerate(outcomes)}
    paid = {"cost_usd": 1, "usage": Usage(input=5), "usage_estimated": True}
    report = RunReport.of(make_run(tmp_path_factory.mktemp("run"), arms, trial=lambda *_: paid))
    for tables in (report.brief(), report.full()):
        notes = [note for table in tables for note in table.notes]
        assert tables[0].title == report.answer.headline
        assert len(notes) == len(set(notes))


def test_a_usual_runs_closing_report_fits_one_screen(run, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_report(run({"bash": solves(10, k=3), "str_replace": solves(20, k=3), "repomap": solves(32, k=3)}))
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[0] == "Ship repomap: it beats bash by 55.0 points"
    assert "bash failed: 66 not_fixed, 24 no_patch." in lines
    assert len(lines) <= 24
    assert max(map(len, lines[:-1])) <= 80


def test_markdown_and_json_have_the_same_answer_and_names_stay_text(run):
    stored = run({MARKUP: solves(10), "[b](http://x) | *b*": solves(30)})
    shown = json.loads(scaffoldbench("report", stored.path, "--json").stdout)
    assert (shown["decision"]["outcome"], shown["decision"]["arm"]) == ("switch", "[b](http://x) | *b*")
    text = scaffoldbench("report", stored.path, "--markdown", "-").stdout
    pieces = [piece for token in MarkdownIt().enable("table").parse(text) for piece in token.children or []]
    assert {piece.type for piece in pieces} == {"text"}
    assert pieces[0].content == shown["answer"]


def test_two_tasks_give_no_interval_for_spend(run):
    text = scaffoldbench("compare", run({"a": "11 10", "dear": "10 11"}).path).stdout
    assert re.search(r"tokens per solved +122,000 +123,333 +\+1,333 +n/a", text)
    assert "Too few tasks for an interval" in text


def open_page(page, stored):
    scaffoldbench("report", stored.path, "--html", stored.path / "page.html")
    page.set_viewport_size({"width": 1300, "height": 800})
    page.goto((stored.path / "page.html").as_uri())


def test_the_first_screen_says_which_arm_to_ship_and_why_the_others_failed(run, page):
    open_page(page, run({"a": solves(10, k=3), "b": solves(20, k=3), "dear": solves(32, k=3)}))
    expect(page.locator(".answer h2")).to_have_text("Ship dear: it beats a by 55.0 points")
    expect(page.locator(".causes")).to_be_in_viewport(ratio=1)
    assert page.locator(".grid .by-no_patch").all_text_contents() == ["N"] * (24 + 15 + 6)

    # With a private cache, 120 trials at $2.20 solved 96. The $2.50 as billed would be a second figure.
    assert (page.content().count("$2.75"), page.content().count("$2.50")) == (2, 0)

    page.get_by_role("link", name="24 the agent changed nothing").click()
    expect(page.locator(":target li")).to_have_count(24)
    expect(page.locator(":target li").first).to_be_visible()
    assert is_inert(page)


@pytest.mark.parametrize(("arms", "k"), [(3, 3), (6, 12), (12, 1), (45, 1)])
def test_nothing_on_the_page_is_clipped(run, page, arms, k):
    names = [f"str_replace+mask:keep={n}:batch=10@anthropic/claude-sonnet-5-5" for n in range(arms)]
    outcomes = {name: solves(2 + n % 5, 8, k) + "E" for n, name in enumerate(names)}
    tasks = [{"id": f"scikit-learn__scikit-learn-{n}" * 3} for n in range(9)]
    open_page(page, run(outcomes, flagged=[(names[0], 0)], tasks=tasks))
    assert clipped(page) == {}
    page.add_style_tag(content="td { white-space: nowrap !important }")
    assert clipped(page)
