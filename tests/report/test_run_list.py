import json
import os
from datetime import UTC, datetime

import pytest

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.nightly_history import add_to_history, history_file
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.stored_gate import store_gate
from scaffoldbench.analysis.summary import summarise
from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.report.pages.catalogue import NotFound
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.report.run_list import find_runs, list_runs
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAFFOLDBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "results"


def night(results, day, outcomes, **options):
    at, paid = datetime(2026, 3, day, tzinfo=UTC), lambda *_: {"spent_usd": 0.5}
    return make_run(
        results / f"n{day}", {"a": outcomes}, name="nightly", created_at=at, trial=paid, **options
    )


def listed(results):
    return {run.folder: run for run in list_runs(results, find_runs(results)).runs}


def test_report_with_no_argument_lists_each_run_with_its_date_score_spend_and_gate(results):
    first, second = night(results, 1, "1 " * 8), night(results, 2, "0 " * 8)
    night(results, 3, "11 10 E- --")
    night(results, 4, "1 1", arm={"model": "reference", "measures_model": False})
    add_to_history(history_file("nightly", results), first, "no_baseline")
    store_gate(second.path, gate(second, Results.of(first), GateRules()))

    text = " ".join(scaffoldbench("report", cwd=results.parent).stdout.split())
    assert (
        "n4 2026-03-04 00:00 $1.00 a no model n3 2026-03-03 00:00 $2.50 a 75.0% incomplete 4/8 "
        "n2 2026-03-02 00:00 $4.00 a 0.0% regressed n1 2026-03-01 00:00 $4.00 a 100.0% no baseline"
    ) in text
    narrow = scaffoldbench("report", results, env={"COLUMNS": "80"}).stdout
    assert "n2 a 0.0% regressed 2026-03-02 00:00 $4.00" in " ".join(narrow.split())
    runs = json.loads(scaffoldbench("report", results, "--json").stdout)["runs"]
    assert [(run["folder"], run["state"], run["gate"], run["spent_usd"]) for run in runs] == [
        ("n4", "complete", None, 1),
        ("n3", "incomplete", None, 2.5),
        ("n2", "complete", "regressed", 4),
        ("n1", "complete", "no_baseline", 4),
    ]
    assert runs[0]["arms"][0]["pass_at_1"] is None
    assert Site(results).get("/", {}).count(b">100.0%<") == 1


@pytest.mark.parametrize("stopped_early", [None, {"task_ids": ["t0"]}])
def test_the_score_is_that_of_the_runs_own_report(results, stopped_early):
    run = night(results, 1, "110 1E- 000 U-- 01-", stopped_early=stopped_early)
    assert listed(results)["n1"].arms[0].pass_at_1 == summarise(run).arms[0].rates[0].pass_at_k
    assert listed(results)["n1"].state == ("stopped_early" if stopped_early else "incomplete")


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("run.json", b'{"name": ', "not valid JSON"),
        ("run.json", b"", "not valid JSON"),
        ("run.json", b"[]", "run.json"),
        ("run.json", b'{"format_version": 99}', "newer than"),
        ("trials.jsonl", b"\xff\n{}\n", "line 1"),
    ],
)
def test_a_run_that_cannot_be_read_is_a_row_that_says_why(results, file, content, said):
    night(results, 1, "1")
    (night(results, 2, "1").path / file).write_bytes(content)
    runs = listed(results)
    assert [(name, run.state) for name, run in runs.items()] == [("n1", "complete"), ("n2", "unreadable")]
    assert said in runs["n2"].error
    assert said.encode() in Site(results).get("/", {})


def test_a_damaged_gate_history_or_cache_and_an_odd_name_do_not_stop_the_list(results, tmp_path):
    (night(results, 1, "1").path / "gate.json").write_text("{")
    (results / "history").mkdir()
    history_file("nightly", results).write_text("no\n{}\n")
    (results / "latest").symlink_to("n1")
    (results / "loop").symlink_to("loop")
    night(results, 2, "0").path.rename(results / os.fsdecode(b"n\xff"))
    before = listed(results)
    next((tmp_path / "cache").rglob("*.json")).write_text("[")
    assert listed(results) == before
    assert {name: run.gate for name, run in before.items()} == {"n?": None, "n1": None}
    assert b"Trials" in Site(results).get("/n?/trials", {})


def test_only_a_run_that_has_changed_is_read_again(results, monkeypatch):
    night(results, 1, "1 0")
    run = night(results, 2, "1 -")
    listed(results)
    read, load = [], Run.__init__
    monkeypatch.setattr(Run, "__init__", lambda run, path, *rest: load(run, read.append(path) or path, *rest))
    assert listed(results)["n2"].state == "incomplete"
    assert read == []
    with RunWriter(run.path) as writer:
        assert listed(results)["n2"].state == "running"
        writer.append(run.trials[0].model_copy(update={"task_id": "t1", "resolved": False}))
    now = listed(results)["n2"]
    assert (now.state, now.arms[0].pass_at_1.value, set(read)) == ("complete", 0.5, {run.path})


def test_with_no_run_it_says_how_to_make_one(results, tmp_path):
    assert "There is no run in results" in scaffoldbench("report", cwd=tmp_path, expect=2).stderr
    night(results, 1, "1")
    assert "is not a run folder" in scaffoldbench("report", results, "--failures", expect=2).stderr


def test_viewing_one_run_reaches_those_beside_it_and_nothing_else(results):
    site = Site(night(results, 1, "1").path)
    night(results, 2, "0")
    (results / "foreign").mkdir()
    (results / "foreign" / "run.json").write_text('{"secret": 1}')
    make_run(results.parent / "outside", {"a": "1"})
    assert site.home == "/n1/"
    assert b"Lost on 1 task" in site.get("/compare", {"baseline": "n1", "candidate": "n2"})
    assert b"foreign" not in site.get("/", {})
    for name in ("foreign", "../outside", "..", ""):
        with pytest.raises(NotFound):
            site.get("/compare", {"baseline": name, "candidate": "n2"})
