"""The history of nights: its trend, its chart, and what `baseline` makes of it."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from scaffoldbench.analysis.baseline import baseline_of, load_baseline
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.nightly_history import add_to_history, declines, history_file, history_of
from scaffoldbench.analysis.reruns import rerun_folder
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.stored_gate import store_gate
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.report.gate import write_gate_files
from scaffoldbench.report.pages.catalogue import NotFound
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.report.pages.trend import nights_of
from scaffoldbench.report.run_report import RunReport
from tests.support.browser import clipped
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run

FIRST = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def night(tmp_path):
    """Stores the next night, which solves so many of 20 tasks."""

    def night(solved, status="passed", *, tasks=20, **arm):
        number = len(list(tmp_path.glob("results/nightly-*")))
        run = make_run(
            tmp_path / f"results/nightly-{number:02}",
            {"a": "1 " * solved + "0 " * (tasks - solved)},
            name="nightly",
            created_at=FIRST + timedelta(days=number),
            arm=arm,
        )
        if status:
            add_to_history(history_file("nightly", tmp_path / "results"), run, status)
        return run

    return night


def found(run, tolerance=0):
    return declines(history_of(run), run.manifest.created_at, tolerance)


def as_an_earlier_release_wrote_it(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        del line["baseline"]
        for key in ("behaviour_hash", "scaffold_hash", "tasks"):
            del line["arms"][0][key]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_decline_that_passes_every_night_is_a_warning(night, tmp_path, is_old):
    runs = [night(solved) for solved in range(20, 8, -1)]
    if is_old:
        as_an_earlier_release_wrote_it(history_file("nightly", tmp_path / "results"))
    assert found(runs[8]) == found(runs[-1], tolerance=50) == []
    assert (
        "Over the last 12 nights, the solve rate of a has fallen from about 9" in nights_of(runs[0]).notes[0]
    )
    assert "slow decline" in scaffoldbench("gate", runs[-1].path, "--baseline", runs[-2].path).stdout
    assert "slow decline" in (runs[-1].path / "gate.md").read_text()
    assert nights_of(runs[-1]).notes == []


def test_one_bad_night_new_hard_tasks_and_another_model_are_no_decline(night):
    assert found([night(solved) for solved in [15] * 10 + [0]][-1]) == []
    assert found([night(10, tasks=tasks, model="growing") for tasks in range(10, 22)][-1]) == []
    assert found([night(solved, model=f"m{solved}") for solved in range(20, 8, -1)][-1]) == []


def test_the_chart_draws_every_model_and_marks_each_change(night):
    def version(number):
        return {"content": {"scaffold": {"system": str(number)}}, "behaviour_hash": str(number)}

    night(10, model="old", **version(1))
    night(11, model="old", **version(2))
    nights = nights_of(night(12, "regressed", **version(2)))
    dots = [mark for mark in nights.plots[0].marks if mark.shape == "dot"]
    assert [mark.classes for mark in dots] == ["change scaffold", "change model", *["c0 dashed"] * 2, "c0"]
    assert nights.notes[-1].endswith(
        "Mar 02: the scaffold changed in a. Mar 03: the model changed from old to m."
    )


def test_a_run_with_no_history_or_a_damaged_one_has_no_chart(night, tmp_path, capsys):
    assert nights_of(night(1, status=None)) is None
    run, path = night(1), history_file("nightly", tmp_path / "results")
    path.write_text("{}\n" + path.read_text())
    assert nights_of(run) is None
    assert "nightly.jsonl, line 1: damaged" in capsys.readouterr().err


@pytest.mark.parametrize("kept", ["history", "gate.json", "gate.md", "gate.xml"])
def test_baseline_names_a_night_that_regressed_and_the_way_to_leave_it_out(night, tmp_path, kept):
    good, bad = night(20), night(5, "regressed" if kept == "history" else None)
    for run in (good, bad):
        result = gate(run, baseline_of([good]), GateRules())
        store_gate(run.path, result)
        write_gate_files(result, run.path, None, None)
        for name in {"gate.json", "gate.md", "gate.xml"} - {kept}:
            (run.path / name).unlink()
    path = tmp_path / "results/baselines/nightly.json"

    said = scaffoldbench("baseline", "results/nightly-00", "results/nightly-01", cwd=tmp_path).stdout
    assert "Warning: results/nightly-01 had regressed" in said
    assert (
        "The baseline includes nightly of 2026-03-02"
        in gate(bad, load_baseline(path), GateRules()).warnings[0]
    )
    command = shlex.split(said.strip().splitlines()[-1])
    assert (
        "Left out, for having regressed: results/nightly-01"
        in scaffoldbench(*command[1:], cwd=tmp_path).stdout
    )
    assert load_baseline(path) == baseline_of([good])


def test_a_baseline_of_only_regressed_nights_accepts_the_regression(night, tmp_path):
    bad = night(5, "regressed")
    assert "accepts that regression" in scaffoldbench("baseline", bad.path, cwd=tmp_path).stdout
    assert load_baseline(tmp_path / "results/baselines/nightly.json").regressed_runs == ()
    assert (
        "Every one" in scaffoldbench("baseline", bad.path, "--skip-regressed", cwd=tmp_path, expect=2).stderr
    )


def test_a_failed_nights_reports_open_with_that_until_its_trials_change(night, page):
    good, bad = night(20), night(5, "regressed")
    assert RunReport.of(bad).answer.headline == "Gate failed: this night regressed"  # by the history alone
    scaffoldbench("gate", bad.path, "--baseline", good.path, expect=1)
    text = scaffoldbench("report", bad.path, "--html", bad.path / "page.html").stdout
    assert text.startswith("Gate failed: a has regressed")
    page.goto((bad.path / "page.html").as_uri())
    expect(page.locator(".answer.bad")).to_contain_text("solve rate fell from 100.0% to 25.0%. Culprits: t5")
    expect(page.get_by_role("columnheader", name="fails at")).to_be_in_viewport()
    assert clipped(page) == {}
    assert overview(RunReport.of(bad), linked=True).count(b'href="compare?id=') == 15

    with RunWriter(bad.path) as writer:
        writer.append(bad.trials[-1].model_copy(update={"resolved": True}))
    assert RunReport.of(Run.load(bad.path)).answer.headline.startswith("Out of date")


def test_a_nights_verdict_outlasts_other_questions_and_its_spend_includes_reruns(night):
    good, poor, bad = night(20), night(5), night(5, "regressed")
    scaffoldbench("gate", bad.path, "--baseline", good.path, expect=1)
    scaffoldbench("gate", bad.path, "--baseline", poor.path)
    make_run(rerun_folder(bad.path, "a"), {"a": "11 11"}, trial=lambda *_: {"spent_usd": 2})
    shown = RunReport.of(bad).as_json()
    assert (shown["answer"], shown["reruns_usd"]) == ("Gate failed: a has regressed", 8)


def test_a_nights_page_leads_to_its_reruns(night, tmp_path):
    bad = night(5, "regressed")
    make_run(rerun_folder(bad.path, "a"), {"a": "11 11 10"}, name="again")
    site = Site(tmp_path / "results")
    [address] = re.findall(
        r'The reruns:\s*<a class="chip" href="\.\.(.*?)"', site.get("/nightly-00/", {}).decode()
    )
    assert b"a solves 83.3% of 3 tasks" in site.get(address, {})
    assert b"again" not in site.get("/", {}).replace(b"against", b"")
    with pytest.raises(NotFound):
        site.get(address.replace("-a/", "-../"), {})
