import pytest

from scaffoldbench.record.events import ToolRun
from scaffoldbench.record.messages import ToolCall
from tests.support.agents import bash, call, play, reply

BLOCK = (
    "shop/cart.py\n<<<<<<< SEARCH\n    return sum(prices) + 1\n"
    "=======\n    return sum(prices)\n>>>>>>> REPLACE"
)


def test_text_with_no_action_ends_the_trial(local):
    outcome = play(local, "bash", bash("echo hi; exit 3"), "Finished.", bash("touch never"))
    assert (outcome.end.stop, len(outcome.requests)) == ("done", 2)
    assert [(result.text, result.is_error) for result in outcome.results] == [("hi\n[exit code 3]", True)]


def test_the_step_limit_counts_model_calls(local):
    outcome = play(local, "bash", *(bash("true") for _ in range(5)), max_steps=3)
    assert (outcome.end.stop, len(outcome.requests)) == ("max_steps", 3)


def test_a_slow_command_is_killed_and_the_trial_goes_on(local):
    outcome = play(local, "bash", bash("echo begun; sleep 600"), command_seconds=1)
    assert outcome.end.stop == "done"
    assert outcome.results[0].text.endswith("[killed after 1 seconds]")


@pytest.mark.parametrize("stop", ["max_tokens", "malformed"])
def test_nothing_in_an_unusable_reply_is_run(local, stop):
    outcome = play(local, "search_replace", reply(BLOCK, bash("touch made"), stop=stop))
    assert outcome.trace.all(ToolRun) == []
    assert "nothing in it was run" in outcome.requests[1].messages[-1].text
    assert outcome.requests[1].messages[-2].calls == []


def test_an_empty_or_paused_reply_does_not_end_the_trial_but_a_refusal_does(local):
    outcome = play(local, "bash", reply(), reply("Working.", stop="pause"), reply(stop="refusal"))
    assert (outcome.end.stop, len(outcome.requests)) == ("refusal", 3)


def test_every_kind_of_bad_action_is_an_error_for_the_model(local):
    cut = ToolCall(id="cut", name="bash", arguments={}, malformed="The arguments are not JSON.")
    bad = [call("bsh"), call("bash", cmd="ls"), cut, call("search_replace"), bash("a\0b")]
    outcome = play(local, "search_replace", *bad, "a.py\n<<<<<<< SEARCH\nx\n")
    expected = ["Did you mean `bash`", "`command` is missing", "not JSON", "in your reply", "NUL", ">>>>>>>"]
    assert [text in result.text for text, result in zip(expected, outcome.results, strict=True)] == [True] * 6
    assert all(result.is_error for result in outcome.results)
    assert outcome.counts["edits.search_replace.failed.malformed"] == 1


def test_long_output_is_cut_for_the_model_and_whole_in_the_trace(local):
    outcome = play(local, "bash", bash("seq 20000"))
    assert len(outcome.results[0].text) < 17_000
    assert outcome.trace.all(ToolRun)[0].offloaded.split() == [str(n) for n in range(1, 20001)]


def test_edits_are_tallied_by_how_they_ended(local):
    wrong = call("str_replace", path="./shop/cart.py", old_str="nothing like it", new_str="")
    twice = call("str_replace", path="shop/cart.py", old_str="prices", new_str="")
    right = call("str_replace", path=f"{local.workdir}/shop/cart.py", old_str=" + 1", new_str="")
    counts = play(local, "str_replace", wrong, right, twice, call("str_replace", path="AGENTS.md")).counts
    assert {key: n for key, n in counts.items() if key.startswith("edits")} == {
        "edits.str_replace": 4,
        "edits.str_replace.failed": 3,
        "edits.str_replace.failed.no_match": 1,
        "edits.str_replace.failed.ambiguous": 1,
        "edits.str_replace.failed.malformed": 1,
        "edits.str_replace.recovered": 1,
    }


def test_a_success_in_the_same_reply_is_no_recovery(local):
    counts = play(
        local, "search_replace", f"{BLOCK.replace('sum(prices) + 1', 'qqqqqqqqqqq')}\n{BLOCK}"
    ).counts
    assert (counts["edits.search_replace.failed"], counts.get("edits.search_replace.recovered")) == (1, None)


def test_the_trace_shows_what_an_inexact_match_replaced(sandbox):
    outcome = play(sandbox, "search_replace", BLOCK.replace("    return", "return"))
    assert outcome.trace.all(ToolRun)[0].details == {
        "format": "search_replace",
        "outcome": "applied",
        "match": "whitespace",
        "score": 1.0,
        "line": 12,
        "replaced": "    return sum(prices) + 1\n",
        "written": "    return sum(prices)\n",
    }
    assert outcome.counts["edits.search_replace.whitespace"] == 1


def test_a_whole_file_is_read_uncut_and_written_back(sandbox):
    text = "".join(f"line_{number} = {number}\n" for number in range(3000))
    sandbox.write("long.py", text.replace("\n", "\r\n").encode())
    write = call("write_file", path="long.py", content=text + "end = 1")
    outcome = play(sandbox, "whole_file", call("read_file", path="long.py"), write)
    assert outcome.tools_at(0) == ["bash", "read_file", "grep", "write_file"]
    assert outcome.results[0].text == text.removesuffix("\n")
    assert sandbox.read("long.py") == f"{text}end = 1\n".replace("\n", "\r\n").encode()


def test_the_map_opens_the_context(local):
    task, drawn = play(local, "repomap").requests[0].messages[0].blocks
    assert "The total is wrong." in task.text
    assert (drawn.segment, "def total(prices)" in drawn.text) == ("retrieved_code", True)


def test_a_refreshed_map_adds_only_what_is_new(local):
    made = call("create", path="shop/tax.py", content="def vat(total):\n    return total\n")
    outcome = play(local, "repomap_refresh", made, bash("true"))
    added, after_command = (request.messages[-1].text for request in outcome.requests[1:])
    assert ("def vat" in added, "def count" in added, after_command) == (True, False, "")
