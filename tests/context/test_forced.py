"""Compactions that the window forced, and what the summariser is told of the turns that are kept."""

import json

import pytest

from scaffoldbench.analysis.counts import count_events
from scaffoldbench.record.events import Compaction
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trace import Trace
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.windows import Session, did, lines


def test_masking_more_than_keep_allows_is_recorded_as_forced():
    session = Session("mask:keep=10", 20_000).steps(7, did(lines(450)))
    first = session.compactions[0]
    assert first.forced
    assert first.details["turns_kept"] < first.step - 1
    counts = count_events(session.trace.so_far())
    assert counts["compactions.forced"] == counts["compactions"]


@pytest.mark.parametrize(
    "strategy", ["fifo:at=50k", "selective", "summary:at=50k", "hybrid:at=50k", "drop_thinking"]
)
def test_acting_before_the_trigger_is_forced(strategy):
    session = Session(strategy, 20_000)
    while not session.compactions:
        session.step(did(lines(400)), thinking="Hm.")
    assert session.compactions[0].forced is True


@pytest.mark.parametrize(
    "strategy",
    [
        "fifo:at=900",
        "mask:keep=2:batch=2",
        "summary:at=900",
        "hybrid:keep=2:batch=2",
        "state",
        "mask:on=tests:keep=1",
    ],
)
def test_acting_on_the_trigger_is_not(strategy):
    session = Session(strategy, 20_000).steps(8, did(lines(30), kind="test"))
    assert {event.forced for event in session.compactions} == {False}


def test_a_trace_that_does_not_say_counts_as_neither():
    old = Compaction.model_validate({"strategy": "mask", "tokens_before": 9, "tokens_after": 3})
    assert count_events(Trace([old])) == {"compactions": 1}


def test_the_report_says_how_often_each_strategy_fired(tmp_path):
    counts = {
        "none": {},
        "fifo": {},
        "mask": {"compactions": 2, "compactions.forced": 2},
        "summary": {"compactions": 4, "compactions.forced": 1, "compactions.scheduled": 3},
        "hybrid": {"compactions": 1},
    }
    make_run(
        tmp_path / "run",
        dict.fromkeys(counts, "1 0 E"),
        trial=lambda arm, task, attempt: {"counts": counts[arm] if task else {}},
    )
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    manifest["arms"] = [ArmInfo(id=name, label=name, compaction=name).model_dump() for name in counts]
    (tmp_path / "run/run.json").write_text(json.dumps(manifest))

    report = json.loads(scaffoldbench("report", tmp_path / "run", "--json").stdout)
    fired = {arm["arm"]: arm["compactions"] for arm in report["arms"]}
    assert fired["summary"] == {
        "all": {"trials": 1, "share_of_trials": 0.5, "per_trial": 2},
        "scheduled": {"trials": 1, "share_of_trials": 0.5, "per_trial": 1.5},
        "forced": {"trials": 1, "share_of_trials": 0.5, "per_trial": 0.5},
    }
    assert fired["hybrid"]["forced"] is None
    assert [warning.split(",")[0] for warning in report["warnings"]] == [
        "fifo: its compaction strategy never fired",
        "mask: its compaction strategy fired only when the window forced it",
    ]
    printed = scaffoldbench("report", tmp_path / "run", "--html", tmp_path / "page.html").stdout
    for text in (printed, (tmp_path / "page.html").read_text()):
        assert "strategy never fired" in text
        assert "1 of 2 (50%)" in text
        assert "1.50" in text


@pytest.mark.parametrize("strategy", ["summary:at=400:keep=1", "state", "summary:at=400:keep=1:prompt={}"])
def test_the_summariser_is_told_what_the_kept_turns_do(strategy, tmp_path):
    (tmp_path / "prompt.md").write_text("Be brief.")
    session = Session(strategy.format(tmp_path / "prompt.md"))
    session.step(did(lines(30)))
    session.step(did(lines(30), arguments={"command": "./apply-the-fix"}))
    view = session.view()
    (request,) = session.summary_requests
    assert "keeps its last 1 turn" in request.system[0].text
    assert "<later_actions>\nbash: ./apply-the-fix (ok)\n</later_actions>" in request.messages[0].text
    assert "happened after" in view.messages[0].text
