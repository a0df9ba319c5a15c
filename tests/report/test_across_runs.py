"""Two runs, two trials and the search, as the viewer's pages give them."""

import html
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.stored_gate import store_gate
from scaffoldbench.errors import InputError
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, TRACE
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.report.pages import search
from scaffoldbench.report.pages.alignment import Alignment
from scaffoldbench.report.pages.arm_diff import arm_changes, line_diff
from scaffoldbench.report.pages.catalogue import NotFound
from scaffoldbench.report.pages.render import link_id
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.report.pages.trajectory import TrajectoryView
from tests.support.runs import make_run
from tests.support.traces import make_traced_run


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SCAFFOLDBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "viewer-cache"))


def words(root, path, **query):
    page = Site(root).get(path, query).decode().partition("<main")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub("</?mark[^>]*>", "", page))).split())


def aligned(path, left, right):
    run = make_traced_run(path, {"a": "0", "b": "1"}, lambda arm, *_: left if arm == "a" else right)
    return Alignment.of(*(TrajectoryView(run, trial) for trial in run.trials))


def test_steps_are_lined_up_again_after_they_part(tmp_path):
    alignment = aligned(tmp_path, ["ls", ("cat", "1"), "sed", "diff"], ["ls", ("cat", "2"), "a", "b", "diff"])
    numbers = [tuple(step and step.number for step in row.steps) for row in alignment.rows]
    assert numbers == [(0, 0), (1, 1), (2, 2), (3, 3), (None, 4), (4, 5)]
    assert (alignment.shared, alignment.parting.number) == (3, 3)
    assert [row.same_input for row in alignment.rows[:3]] == [True, True, False]


@pytest.mark.parametrize(("left", "right", "parting"), [("ab", "ab", None), ("ab", "abc", 3), ("", "a", 1)])
def test_where_two_trials_part(tmp_path, left, right, parting):
    alignment = aligned(tmp_path, left, right)
    assert (alignment.parting and alignment.parting.number) == parting


def test_a_long_pair_opens_on_the_page_where_it_parts(tmp_path):
    run = make_traced_run(tmp_path / "r", {"a": "0", "b": "1"}, lambda arm, *_: [*["ls"] * 104, arm])
    one, other = map(link_id, run.trials)
    assert "They part here, at step 105" in words(tmp_path, "/r/compare", id=one, **{"with": other})
    assert "They part here" not in words(tmp_path, "/r/compare", id=one, page="1", **{"with": other})


@pytest.fixture
def nights(tmp_path):
    """The baseline's second pass is the nearer to tonight's failure, and another arm passed tonight too."""
    passes = [["ls", "x"], ["ls", "cat", "y"]]
    base = make_traced_run(tmp_path / "base", {"b": "11", "a": "11"}, lambda _, __, attempt: passes[attempt])
    run = make_traced_run(tmp_path / "tonight", {"a": "0", "b": "1"}, lambda arm, *_: ["ls", "cat", arm])
    store_gate(run.path, gate(run, Results.of(base), GateRules()))
    return run.path, link_id(run.trials[0])


def test_a_failure_is_offered_the_nearest_pass_of_its_arm_in_the_baseline(nights):
    tonight, failure = nights
    said = words(tonight, "/tonight/trial", id=failure)
    assert "The baseline solved this task: a #1 of base. The two part at step 3." in said
    assert "base: a #1" in words(tonight, "/tonight/compare", id=failure)


def test_a_deleted_baseline_is_named_and_another_arms_pass_is_offered(nights, tmp_path):
    tonight, failure = nights
    shutil.rmtree(tmp_path / "base")
    said = words(tonight, "/tonight/trial", id=failure)
    assert "Another trial solved this task: b #0." in said
    assert re.search(r"baseline's base of [-\d :]+ is not in this folder. It may have been deleted", said)


def test_with_no_gate_a_pass_comes_from_another_run_unless_the_task_changed(tmp_path):
    def run(name, outcome, task_hash):
        tasks = [TaskInfo(id="t0", hash=task_hash)]
        return make_traced_run(tmp_path / name, {"a": outcome}, lambda *_: [name], tasks=tasks)

    failure = link_id(run("now", "0", "new").trials[0])
    run("older", "1", "old")
    with pytest.raises(NotFound, match="No pass"):
        words(tmp_path, "/now/compare", id=failure)
    run("other", "1", "new")
    assert "Another trial solved this task: a #0 of other." in words(tmp_path, "/now/trial", id=failure)


def test_two_runs_give_the_paired_test_and_arms_that_do_not_pair_can_be_picked(tmp_path):
    make_run(tmp_path / "old", {"a": "1 " * 7 + "0", "b": "0 " * 8})
    make_run(tmp_path / "new", {"c": "1 " * 8, "a": "0 " * 7 + "1"})
    make_run(tmp_path / "apart", {"x": "1", "y": "1"}, tasks=[TaskInfo(id="elsewhere")])

    def compared(candidate="new", **query):
        return words(tmp_path, "/compare", baseline="old", candidate=candidate, **query)

    for expected in ("McNemar test: 0.0703", "Lost on 7 tasks", "Gained on 1 task t7", "b of old. c of new."):
        assert expected in compared()
    assert "c against b Better by 100.0 points" in compared(baseline_arm="b", candidate_arm="c")
    assert "No worse" in compared(baseline_arm="a", candidate_arm="c", margin="60")
    assert "Pick an arm on each side" in compared("apart")
    assert "Nothing can be compared" in compared("apart", baseline_arm="a", candidate_arm="x")
    with pytest.raises(NotFound):
        compared(baseline_arm="nope")
    with pytest.raises(InputError, match="margin"):
        compared(margin="nan")


def test_a_comparison_with_a_built_in_model_says_that_it_measures_none(tmp_path):
    make_run(tmp_path / "old", {"a": "0 0"})
    make_run(tmp_path / "new", {"a": "1 1"}, arm={"model": "reference", "measures_model": False})
    said = words(tmp_path, "/compare", baseline="old", candidate="new")
    assert "reference : these figures check the harness" in said
    assert "Model model m → reference" in said


def test_what_changed_is_grouped_and_a_prompt_is_marked_word_by_word():
    def arm(model, system, tools, steps):
        content = {"scaffold": {"system": system, "tools": tools}, "limits": {"max_steps": steps}}
        return ArmInfo(id=model, label="a", model=model, content=content)

    lines = "".join(f"Rule {n}.\n" for n in range(9))
    bash, grep = {"name": "bash", "read_only": False}, {"name": "grep", "description": "Search."}
    old = arm("m1", f"{lines}Always run the tests.", [bash], 100)
    changes = arm_changes(old, arm("m2", f"{lines}Never run the tests.", [bash, grep], 0))
    assert {group: [(c.key, c.kind) for c in each] for group, each in changes.items()} == {
        "Model": [("model", "changed")],
        "Prompts": [("system", "changed")],
        "Tools": [("grep", "added")],
        "Limits": [("max_steps", "changed")],
    }
    assert changes["Limits"][0].values == ("100", "0")
    assert changes["Prompts"][0].lines[2:] == [
        ("gap", ["5 lines are the same"]),
        ("same", ["Rule 7."]),
        ("same", ["Rule 8."]),
        ("minus", ["", "Always", " run the tests."]),
        ("plus", ["", "Never", " run the tests."]),
    ]
    assert arm_changes(old, old) == {}


@given(*[st.lists(st.text("ab ,\t", min_size=1), max_size=5)] * 2)
def test_a_diff_loses_no_text(old, new):
    if old != new:
        lines = line_diff("\n".join(old), "\n".join(new))
        for side, other in ((old, "plus"), (new, "minus")):
            assert ["".join(line.pieces) for line in lines if line.kind != other] == side


@pytest.fixture
def searched(tmp_path):
    def fields(arm, task, attempt):
        flags = [{"kind": "hard_coded", "evidence": "x"}] * (task == 2)
        return {"diagnosed": True, "flags": flags, "cause": ["no_patch", "not_fixed", None][task]}

    def steps(arm, task, attempt):
        return ["ls", (f"grep {arm}{task}", 'Größe "a\\b"\n' * (task == 1))]

    run = make_traced_run(tmp_path / "r", {"a": "0 0 1", "b": "0 0 1"}, steps, trial=fields)
    (run.path / run.trials[0].folder / PATCH).write_text("+needle\n")
    (run.path / run.trials[5].folder / TEST_OUTPUT).write_bytes(b"\xff NEEDLE failed")
    return run


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, "t0a t0b t1a t1b t2a t2b"),
        ({"arm": "b", "outcome": "failed"}, "t0b t1b"),
        ({"cause": "not_fixed"}, "t1a t1b"),
        ({"flag": "hard_coded", "arm": "a"}, "t2a"),
        ({"flag": "any"}, "t2a t2b"),
        ({"cause": "nope"}, ""),
        ({"q": "GREP B2"}, "t2b"),
        ({"q": 'GRÖßE "A\\B"', "arm": "a"}, "t1a"),
        ({"q": "needle"}, "t0a t2b"),
        ({"q": "tool_result"}, ""),  # a key of the file, and no text of the trial's
        ({"q": ".*"}, ""),
    ],
)
def test_trials_are_filtered_and_searched(searched, query, found):
    rows = re.findall(r"(t\d) (\w) #0", words(searched.path, "/r/trials", **query))
    assert " ".join(map("".join, rows)) == found


def test_a_search_that_runs_out_of_time_says_so_and_can_go_on(searched, monkeypatch):
    monkeypatch.setattr(search, "MAX_SECONDS", -1)
    assert "stopped short, with 5 trials to go" in words(searched.path, "/r/trials", q="needle")
    last = words(searched.path, "/r/trials", q="needle", start="6")
    assert "test output \ufffd NEEDLE failed" in last
    assert "stopped short" not in last


@pytest.mark.parametrize("damage", ["{\n", ""])
def test_a_damaged_trace_is_named_and_the_search_goes_on(searched, damage):
    trace = searched.file(searched.trials[0], TRACE)
    trace.write_text(re.sub(r'.*"The task.".*\n', damage, trace.read_text()))
    said = words(searched.path, "/r/trials", q="grep")
    assert "5 trials with this text" in said
    assert "Not searched, since a file is damaged: t0 (a #0)" in said
