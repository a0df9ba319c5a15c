import json
import re

import pytest

from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError, TrialEnded
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import Text, Thinking, ToolSpec
from tests.support.windows import TASK, Session, did, lines, results_in, size

OUTPUT = did(lines(40))
PASSED = did(lines(10), kind="test")


def read(path, first=1, last=40):
    arguments, details = {"path": path, "offset": first}, {"start_line": first, "end_line": last}
    return did(lines(40, f"{path}:{first}"), "read_file", arguments, kind="file", path=path, details=details)


def steps_of(session):
    return [event.step for event in session.compactions]


def test_none_sends_everything_and_then_overflows():
    session = Session("none", 2000).steps(4, OUTPUT, thinking="Hm.")
    assert session.view().messages == tuple(session.history)
    with pytest.raises(TrialEnded) as ended:
        session.steps(10, OUTPUT)
    assert ended.value.stop == "context_overflow"
    assert max(map(size, session.views)) <= 2000
    assert not session.compactions


@pytest.mark.parametrize("trigger", ["at=0.25", "at=25%", "at=4000", "at=4k"])
def test_a_share_of_the_window_and_a_count_of_tokens_trigger_alike(trigger):
    session = Session(f"fifo:{trigger}", 16_000).steps(30, OUTPUT)
    assert 3600 < max(map(size, session.views)) < 4000
    assert all(event.tokens_before >= 4000 > 2 * event.tokens_after - 50 for event in session.compactions)
    assert len(session.compactions) == 3


@pytest.mark.parametrize(
    "name", ["fifo", "mask:keep=1", "selective:keep=1", "summary:keep=1", "hybrid:keep=1"]
)
@pytest.mark.parametrize(
    ("boundary", "action"), [("tests", PASSED), ("plan", did("Saved.", details={"steps_finished": 1}))]
)
def test_a_boundary_triggers_at_any_size(name, boundary, action):
    session = Session(f"{name}:on={boundary}", 100_000).steps(
        4, OUTPUT, did("no", kind="test", is_error=True)
    )
    session.step(action)
    session.steps(3, OUTPUT)
    assert steps_of(session) == [6]


@pytest.mark.parametrize("keep", [True, False])
def test_fifo_keeps_the_task_only_if_asked(keep):
    session = Session(f"fifo:keep_task={keep}", 3000).steps(20, OUTPUT)
    assert (TASK in session.views[-1].messages[0].text) == keep
    assert session.views[-1].messages[-1] == session.history[-3]


def test_mask_moves_in_batches_so_that_requests_only_grow_in_between():
    session = Session("mask:keep=3:batch=4").steps(16, OUTPUT)
    assert steps_of(session) == [8, 12, 16]
    assert results_in(session.views[-1]) == ["[Old output removed.]"] * 12 + [lines(40)] * 3
    grown = [
        b.messages[: len(a.messages)] == a.messages
        for a, b in zip(session.views, session.views[1:], strict=False)
    ]
    assert [step for step, same in enumerate(grown, 2) if not same] == [8, 12, 16]
    # The end of the last batch's stubs, to read from the cache, and of this one's, to write.
    assert session.views[-1].options["cache_after"] == [(16, 0), (24, 0)]


def test_mask_spares_short_results_and_skills():
    session = Session("mask:keep=1:batch=1").steps(3, did("ok"), did(lines(40), kind="skill"))
    assert not session.compactions


def test_selective_keeps_the_newest_read_of_each_file_and_the_latest_tests():
    session = Session("selective:keep=1:batch=9")
    edit = did("Edited.", "str_replace", {"path": "b.py"}, kind="edit", path="b.py")
    refused = did("No match.", "str_replace", {"path": "c.py"}, kind="edit", path="c.py", is_error=True)
    tests = [did(lines(40, f"run{n}"), kind="test") for n in (1, 2)]
    for action in (
        read("a.py", 5, 9),
        read("b.py"),
        read("c.py"),
        tests[0],
        read("a.py"),
        tests[1],
        edit,
        refused,
    ):
        session.step(action)
    session.steps(2, OUTPUT)
    assert results_in(session.view()) == [
        "[Removed: a later read shows this file.]",
        "[Removed: this file has changed since. Read it again before you edit it.]",
        lines(40, "c.py:1"),
        "[Removed: the tests were run again since.]",
        lines(40, "a.py:1"),
        lines(40, "run2"),
        "Edited.",
        "No match.",
        "[Old output removed.]",
        lines(40),
    ]


def test_selective_understands_the_shell():
    session = Session("selective:keep=1:batch=3")
    for command in ("cat a.py", "sed -n 1,40p /testbed/b.py", "sed -i s/x/y/ ./b.py", "true"):
        session.step(did(lines(40, "text"), arguments={"command": command}))
    kept, stale, *_ = results_in(session.view())
    assert kept == lines(40, "text")
    assert "Read it again" in stale


def test_a_summary_is_charged_to_the_trial_and_builds_on_the_last(tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("Be brief.")
    session = Session(f"summary:prompt={prompt}", 4000).steps(24, OUTPUT)
    first, second, *_ = session.summary_requests
    assert first.system[0].text.startswith("Be brief.")
    assert '"ruled_out"' in first.system[0].text
    assert "Looked around." not in first.messages[0].text
    assert "Looked around." in second.messages[0].text
    assert session.views[-1].messages[0].text.endswith("Goal: Fix the total.\nDone:\n- Looked around.")
    assert session.ledger.cost_usd == pytest.approx(0.01 * (24 + len(session.compactions)))
    assert {event.details["summariser"] for event in session.compactions} == {"test/model"}


def test_the_summarisers_model_and_prompt_are_part_of_the_arm(tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("Be brief.")
    before = load_compactor(f"summary:prompt={prompt}").content(for_id=True)
    prompt.write_text("Be thorough.")
    specs = [
        f"summary:prompt={prompt}",
        "summary",
        "summary:model=extractive",
        "summary:model=openai/qwen3:8b",
    ]
    assert (
        len({json.dumps(c) for c in [before, *(load_compactor(spec).content(for_id=True) for spec in specs)]})
        == 5
    )


def test_with_no_model_a_labelled_extract_keeps_the_exact_strings():
    session = Session("summary:keep=1", 3000, builtin=True)
    session.step(
        did("tests/test_a.py::test_x\nKeyError: 'refund'", arguments={"command": "pytest"}, is_error=True)
    )
    session.step(did("", arguments={"command": "sed -i s/a/b/ src/ledger.py"}))
    opening = session.steps(20, OUTPUT).views[-1].messages[0].text
    for fact in ("bash: pytest (failed)", "KeyError: 'refund'", "tests/test_a.py::test_x", "- src/ledger.py"):
        assert fact in opening
    assert {event.details["summariser"] for event in session.compactions} == {"extractive"}
    assert all(call.role == "agent" for call in session.trace.so_far().all(Call))


@pytest.mark.parametrize(
    ("name", "answer", "problem", "author"),
    [
        ("summary", "It went well.", "off_schema", "test/model"),
        ("summary", " ", "no_answer", "extractive"),
        ("state", '{"mood": "It went well."}', "off_schema", "extractive"),
    ],
)
def test_an_answer_off_the_schema_is_recorded_and_only_state_rejects_it(name, answer, problem, author):
    session = Session(name, 3000, answer=answer).steps(12, OUTPUT)
    assert session.compactions[-1].details["summariser_failed"] == problem
    assert session.compactions[-1].details["summariser"] == author
    assert ("It went well." in session.views[-1].messages[0].text) == (author != "extractive")


def test_a_summary_that_cannot_get_under_its_threshold_does_not_run_every_turn():
    session = Session("summary:at=3000", 100_000)
    session.system = (Text(text="Take care. " * 1000),)
    assert len(session.steps(30, did(lines(5))).summary_requests) <= 3


def test_a_huge_result_just_before_a_summary_fits_both_requests():
    session = Session("summary:keep=1", 8000, mode="off").steps(3, OUTPUT)
    session.steps(3, did(lines(50_000))).view()
    assert len(session.summary_requests) == 3
    assert max(map(size, session.views + session.summary_requests)) < 8000


def test_hybrid_masks_first_and_summarises_late():
    session = Session("hybrid:keep=2:batch=3", 4000).steps(120, OUTPUT)
    summarised = ["summariser" in event.details for event in session.compactions]
    assert summarised.index(True) > 10
    assert sum(summarised) <= 2


def test_state_sends_the_task_the_notes_the_budget_and_the_last_result():
    session = Session("state")
    for number in range(5):
        session.step(did(f"result {number}"))
    opening, _, _ = (view := session.view()).messages
    assert results_in(view) == ["result 4"]
    assert opening.text.startswith(TASK)
    assert "Looked around." in opening.text
    assert re.search(r"Budget used: 5 of 100 steps, [\d,]+ of [\d,]+ tokens, \$0\.08 of", opening.text)


def test_the_control_drops_thinking_when_mask_would_and_nothing_else():
    control, mask = (
        Session(f"{name}:keep=2:batch=3").steps(10, OUTPUT, thinking="Hm.")
        for name in ("drop_thinking", "mask")
    )
    dropped = [[(event.step, event.thinking_dropped) for event in s.compactions] for s in (control, mask)]
    assert dropped[0] == dropped[1] == [(6, 5), (9, 3)]
    assert results_in(control.views[-1]) == [lines(40)] * 9
    control.assert_valid()


def test_new_tools_void_thinking_without_counting_as_a_compaction():
    session = Session().steps(3, OUTPUT, thinking="Hm.")
    session.tools += (ToolSpec(name="grep", description="Search.", parameters={}),)
    session.steps(2, OUTPUT, thinking="Hm.").assert_valid()
    assert sum(isinstance(b, Thinking) for m in session.views[-1].messages for b in m.blocks) == 1
    assert [note.details for note in session.notes("thinking_dropped")] == [{"blocks": 3}]
    assert not session.compactions


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("msak", "Did you mean `mask`"),
        ("mask:kept=3", "Did you mean `keep`"),
        ("mask:keep=0", "greater than or equal to 1"),
        ("fifo:at=75", "a share of the window"),
        ("fifo:at=150%", "a share of the window"),
        ("fifo:at=nan", "a share of the window"),
        ("fifo:at=", "a share of the window"),
        ("fifo:on=lunch", "'plan' or 'tests'"),
        ("none:at=0.5", "unknown key `at`"),
        ("summary:prompt=absent.md", "absent.md: cannot be read"),
        ("summary:effort=low", "Set `model` too"),
    ],
)
def test_a_bad_strategy_is_refused_before_the_run(spec, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_compactor(spec)


@pytest.mark.parametrize(
    ("spec", "model", "message"),
    [
        ("server", "openai/local", "Use `mask`"),
        ("server:mode=compact", "anthropic/claude-sonnet-5-5", "the API's minimum is 50,000"),
        ("summary:model=anthropic/claude-haiku-5-5", "reference", "needs a key"),
    ],
)
def test_a_strategy_that_cannot_work_with_the_model_is_refused(spec, model, message):
    with pytest.raises(InputError, match=message):
        load_compactor(spec).check(model, 32_000)
