"""What the model is told about its tools' limits, about output that was cut, and about how to edit."""

import re

import pytest

from scaffoldbench.record.events import ToolRun
from tests.support.agents import bash, call, play, reply

BLOCK = (
    "shop/cart.py\n<<<<<<< SEARCH\n    return sum(prices) + 1\n"
    "=======\n    return sum(prices)\n>>>>>>> REPLACE"
)
EDIT = {"path": "shop/cart.py", "old_str": " + 1", "new_str": ""}


def described(request):
    return {tool.name: tool.description for tool in request.tools}


def test_tools_state_the_limits_that_are_configured(local, scaffold):
    mine = scaffold(
        "output.max_tokens = 700\nsubagent.max_steps = 7\ndeferral.results = 3\n[tools]\n"
        "read_file.settings = { max_lines = 77, max_bytes = 8800 }\ngrep.settings.max_matches = 9\n"
        "read_symbol.settings.max_lines = 41\nplan.settings.max_characters = 555\n"
        "recall.settings.page_characters = 666"
    )
    requests = play(local, mine, call("task", prompt="Look."), command_seconds=45).requests
    wanted = {
        "bash": ["45 seconds", "`timeout`", "2,800 bytes"],
        "read_file": ["77 lines", "8,800 bytes", "`offset`"],
        "grep": ["9 matches", "2,800 bytes"],
        "read_symbol": ["41 lines"],
        "plan": ["555 characters"],
        "recall": ["666 characters"],
        "task": ["7 steps"],
        "search_tools": ["3 tools"],
    }
    told = described(requests[0])
    assert {tool: [s for s in stated if s in told[tool]] for tool, stated in wanted.items()} == wanted
    assert "2,800" not in told["read_file"]
    assert described(requests[1])["read_file"] == told["read_file"]  # the subagent's


@pytest.mark.parametrize(
    ("name", "tool", "said", "unsaid"),
    [
        ("bash:output.mode=off", "bash", "1,048,576 bytes", "16,000"),
        ("memory_failures", "bash", "last line", "summarised"),
        ("memory_summary", "bash", "16,000 bytes is summarised", "last line"),
        ("whole_file", "read_file", "400,000 bytes", "offset"),
    ],
)
def test_the_stated_limits_follow_the_scaffold(local, name, tool, said, unsaid):
    text = described(play(local, name).requests[0])[tool]
    assert said in text
    assert unsaid not in text


def test_a_timeout_can_shorten_a_command_but_not_pass_the_limit(local):
    calls = [call("bash", command="sleep 600", timeout=seconds) for seconds in (0.2, 600, 0)]
    short, long, invalid = play(local, "bash", *calls, command_seconds=1).results
    assert short.text.endswith("[killed after 0.2 seconds]")
    assert long.text.endswith("[killed after 1 seconds, the most that is allowed]")
    assert invalid.details["outcome"] == "malformed"


@pytest.mark.parametrize(
    ("name", "total"), [("bash", 9000), ("bash", 400_000), ("bash:output.mode=off", 400_000)]
)
def test_cut_output_names_the_missing_lines_and_a_command_that_shows_them(local, name, total):
    text = play(local, name, bash(f"seq {total}; exit 1")).results[0].text
    before, first, last, advice, after = re.search(
        r"(\d+)\n\[Lines (\d+)-(\d+) are omitted\..*`(.+)`.*\]\n(\d+)", text
    ).groups()
    assert (int(first), int(last)) == (int(before) + 1, int(after) - 1)
    again = play(local, name, bash(f"seq {total} | {advice}")).results[0].text
    assert again.startswith(f"{first}\n")
    assert "omitted" not in again


def test_the_rest_of_one_long_line_can_be_had_too(local):
    command, whole = "seq -s, 9000", ",".join(map(str, range(1, 9001)))
    head, notice, _ = play(local, "bash", bash(command)).results[0].text.split("\n")
    assert notice.startswith("[Part of line 1 is omitted.")
    more = play(local, "bash", bash(f"{command} | {notice.split('`')[1]}")).results[0].text
    assert len(more) > 10_000
    assert whole.startswith(head + more)


def test_a_read_says_when_a_limit_cut_it(local):
    local.write("long.txt", b"".join(b"%099d\n" % number for number in range(400)))
    reads = [call("read_file", path="long.txt", **more) for more in ({"limit": 5}, {"limit": 300})]
    asked, capped = (result.text.rpartition("\n")[2] for result in play(local, "str_replace", *reads).results)
    assert asked == "[lines 1-5 of 400]"
    assert capped == (
        "[lines 1-145 of 400. Lines 146-300 are omitted, since a read shows at most 15,000 bytes. "
        "Read on from line 146.]"
    )


def test_a_read_that_the_filter_cuts_names_the_files_own_lines(local, scaffold):
    local.write("long.txt", b"some text\n" * 400)
    mine = scaffold("output = { exempt = [], max_tokens = 100 }")
    text = play(local, mine, call("read_file", path="long.txt", offset=101)).results[0].text
    found = re.search(r"(\d+)\tsome text\n\[Lines (\d+)-(\d+) are omitted\. Read .*\]\n(\d+)\t", text)
    before, first, last, after = map(int, found.groups())
    assert (first, last) == (before + 1, after - 1)


def test_the_nearest_lines_of_a_failed_edit_say_what_is_left_out(local):
    lines = [f"value_{number} = {number}\n" for number in range(60)]
    local.write("long.py", "".join(lines).encode())
    edit = call("str_replace", path="long.py", old_str=" ".join(lines), new_str="")
    assert "[Lines 41-60 are omitted. Read the file" in play(local, "str_replace", edit).results[0].text


@pytest.mark.parametrize("compaction", ["none", "mask:keep=1:batch=1"])
def test_results_come_in_the_order_in_which_things_ran(local, compaction):
    first = reply(BLOCK, bash("tail -n 1 shop/cart.py; seq 99"), bash("echo last"))
    outcome = play(local, "search_replace", first, bash("true"), compaction=compaction)
    ran = [run.call.name for run in outcome.trace.all(ToolRun)]
    assert [result.tool for result in outcome.results] == ran == ["search_replace", "bash", "bash", "bash"]
    sent = outcome.requests[1].messages[-1].blocks
    assert [block.call_id for block in sent] == [made.id for made in first.message.calls]
    assert re.match(r"Edited shop/cart.py at line 12\.\n.*\n    return sum\(prices\)\n", sent[0].text)
    assert outcome.requests[2].messages[2].blocks[0].text.startswith("Edited")


@pytest.mark.parametrize(
    ("name", "attempt", "advice", "edit_format"),
    [
        ("search_replace", call("str_replace", **EDIT), "<<<<<<< SEARCH", "search_replace"),
        ("search_replace", call("search_replace"), "<<<<<<< SEARCH", "search_replace"),
        ("whole_file", call("str_replace"), "`write_file`", "whole_file"),
        ("whole_file", call("amend", file_path="a", old_string="b"), "`write_file`", "whole_file"),
        ("str_replace", call("write_file", path="a", content="b"), "`str_replace`", "str_replace"),
        ("str_replace", call("patch", input="*** Update File: a\n"), "`str_replace`", "str_replace"),
        ("str_replace:planning=true", call("write_file"), "while you plan", "str_replace"),
        ("bash", call("str_replace", **EDIT), "`bash`", "none"),
    ],
)
def test_a_missing_edit_tool_is_a_failed_edit_with_advice(local, name, attempt, advice, edit_format):
    outcome = play(local, name, attempt)
    assert advice in outcome.results[0].text
    assert outcome.counts[f"edits.{edit_format}.failed.wrong_tool"] == 1


def test_a_missing_tool_that_only_reads_is_no_edit_and_a_block_recovers_one_that_is(local):
    calls = call("str_replace_editor", command="view", path="a"), call("str_replace", **EDIT)
    counts = play(local, "search_replace", *calls, BLOCK).counts
    assert [counts[f"edits.search_replace{key}"] for key in ("", ".failed", ".recovered")] == [2, 1, 1]


def test_a_cut_instruction_file_says_where_to_read_on(local):
    local.write("AGENTS.md", b"\n\n" + (b"x" * 99 + b"\n") * 700)
    system = play(local, "bash:instructions=true").requests[0].system
    assert system[1].text.endswith("[The rest is cut, from line 643. Read the file to see it.]")
