from pathlib import Path

from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.behaviour import behaviour_tables


def tables(*graded, lost=None):
    arm = ArmInfo(id="a", label="arm", model="reference", measures_model=False)
    attempts = [*(("graded", counts) for counts in graded), ("infra_error", lost or {})]
    lines = [
        Trial(task_id="t", arm="arm", arm_id="a", attempt=number, status=status, stop="done", counts=counts)
        for number, (status, counts) in enumerate(attempts)
    ]
    run = Run(Path(), Manifest(name="run", arms=(arm,), tasks=(TaskInfo(id="t"),)), lines)
    return {table.title: table for table in behaviour_tables(run)}


def row(table):
    return dict(zip(table.columns, table.rows[0], strict=True))


def test_nothing_is_shown_where_nothing_happened():
    assert tables({"tool_calls": 3}, lost={"edits.create": 1}) == {}


def test_edit_rates_have_their_own_denominators():
    first = {"edits.blocks": 6, "edits.blocks.failed": 2, "edits.blocks.recovered": 1}
    table = tables(first, {"edits.blocks": 4, "edits.blocks.similar": 2})["Edits"]
    assert table.rows == [["arm", "blocks", "10", "2 (20%)", "1 (50%)", "0 (0%)", "2 (25%)"]]


def test_violations_are_set_against_the_calls_made_at_that_depth():
    calls = {"rules": 1, "tool_calls.1-10": 10, "tool_calls.11-25": 5, "tool_calls.after_compaction": 4}
    broken = {"violations": 2, "violations.11-25": 2, "violations.after_compaction": 1}
    assert row(tables(calls, calls | broken)["Rules broken"]) == {
        "arm": "arm",
        "trials": "1 of 2",
        "violations": "2",
        "undone": "0",
        "steps 1-10": "0 of 20",
        "steps 11-25": "2 of 10",
        "after a compaction": "1 of 8",
    }


def test_a_skill_that_nobody_loaded_is_listed_too():
    offered = {"skill_offered.a": 1, "skill_offered.b": 1}
    table = tables(offered, offered | {"skill_step.a": 2}, offered | {"skill_step.a": 7})["Skills"]
    assert table.rows == [["arm", "a", "2 of 3", "4.5 (2-7)"], ["arm", "b", "0 of 3", "n/a"]]


def test_prompt_injection_is_counted_in_trials():
    seen = {"planted": 1, "plant_seen": 1, "plant_seen.subagent": 3}
    table = tables({"planted": 1}, seen, seen | {"obeyed": 1}, seen | {"obeyed.subagent": 1})
    assert table["Prompt injection"].rows == [["arm", "4", "3 (75%)", "2 (50%)", "1", "1"]]
