import re

import pytest

from scaffoldbench.context.actions import action_info
from scaffoldbench.record.events import ToolRun
from scaffoldbench.record.messages import ToolResult
from scaffoldbench.record.tokens import text_tokens
from tests.support.agents import bash, call, play, reply
from tests.support.sandboxes import sandbox_with
from tests.support.windows import Session, did, lines

PLAN = "- [x] read the ledger\n- [ ] fix the refund"


@pytest.fixture(scope="module")
def sandbox():
    with sandbox_with({"a.py": "x = 1\n"}) as sandbox:
        yield sandbox


def test_the_gate_keeps_head_and_tail_and_lets_file_reads_pass():
    cut, read = Session(max_tokens=100).step(did(lines(500)), did(lines(500), kind="file"))
    assert text_tokens(cut.text) <= 100
    assert re.fullmatch(
        r"line number 0 .*output\n\[Lines \d+-\d+ are omitted\..*\]\nline .* 499 of the output",
        cut.text,
        re.S,
    )
    assert read.text == lines(500)


def test_the_gate_can_show_one_line_on_success_and_all_on_failure():
    log = lines(500)
    passed, failed, listed = Session(mode="failures", max_tokens=100).step(
        did(f"{log}\n500 passed", kind="test"), did(log, kind="test", is_error=True), did(lines(3))
    )
    assert passed.text == (
        "500 passed [Succeeded; lines 1-500 are omitted. "
        "To see more, send the output to a file and read that in parts.]"
    )
    assert (failed.text, listed.text) == (log, lines(3))


@pytest.mark.parametrize(
    ("builtin", "start", "cost"), [(False, "[Summary of", 0.02), (True, "[Extract of", 0.01)]
)
def test_the_gate_can_summarise_at_the_trials_expense(builtin, start, cost):
    session = Session(mode="summary", max_tokens=200, answer="KeyError: 'refund'", builtin=builtin)
    (result,) = session.step(did(f"{lines(300)}\nKeyError: 'refund'\n{lines(300)}"))
    assert result.text.startswith(start)
    assert "KeyError: 'refund'" in result.text
    assert session.ledger.cost_usd == pytest.approx(cost)


def test_a_large_turn_and_a_filling_window_each_raise_one_alert():
    session = Session("none", 10_000, alert_tokens=1500, alert_share=0.5).steps(2, did(lines(10)))
    session.step(did(lines(300)))
    session.steps(9, did(lines(50)))
    assert [(note.step, note.details["reason"]) for note in session.notes("alert")] == [
        (4, "growth"),
        (11, "share"),
    ]


def test_offloaded_output_is_searched_and_paged_back_whole(sandbox):
    key = re.search(r"recall id: (\w+)", play(sandbox, "memory", bash("seq 9000")).results[0].text)[1]
    pages = [call("recall", id=key, page=page) for page in range(1, 10)]
    outcome = play(sandbox, "memory", bash("seq 9000"), call("recall", query="4567"), reply(*pages))
    cut, found, *paged, beyond = outcome.results
    whole = "\n".join(map(str, range(1, 9001)))
    assert "\n4567\n" not in cut.text
    assert outcome.trace.all(ToolRun)[0].offloaded == whole
    assert found.text == f"{key} page 4: 4567"
    assert "".join(page.text.rpartition("\n")[0] for page in paged) == whole
    assert beyond.is_error


def test_compacted_turns_come_back_only_when_asked_for(sandbox):
    filler = [bash(f"seq {n} 600") for n in range(8)]
    asks = [call("recall", query="NEEDLE"), call("recall"), call("recall", id="absent")]
    outcome = play(sandbox, "memory", bash("echo nee''dle"), *filler, reply(*asks), compaction="fifo:at=3000")
    found, listed, unknown = outcome.results[-3:]
    assert "needle" not in str(outcome.requests[-2])
    assert found.text.endswith("page 1: needle")
    assert "bash: needle" in listed.text
    assert unknown.is_error


@pytest.mark.parametrize(
    "compaction", ["fifo:at=2000:keep_task=false", "mask:keep=1:batch=1", "summary:at=2000", "state"]
)
def test_the_plan_survives_every_compaction_once(sandbox, compaction):
    filler = [bash(f"seq {n} 400") for n in range(10)]
    outcome = play(sandbox, "memory", call("plan", text=PLAN), *filler, compaction=compaction)
    assert outcome.counts["compactions"] > 1
    for request in (request for request in outcome.requests[1:] if request.tools):
        texts = [m.text for m in request.messages] + [
            c.arguments.get("text", "") for m in request.messages for c in m.calls
        ]
        assert sum(PLAN in text for text in texts) == 1


def test_ticking_off_a_step_is_a_boundary(sandbox):
    plans = [call("plan", text=text) for text in (PLAN.replace("[x]", "[ ]"), PLAN, PLAN + "\n- [ ] test")]
    moves = [move for plan in plans for move in (bash("seq 200"), plan)]
    outcome = play(sandbox, "memory", *moves, call("plan", text="x" * 5000), compaction="mask:keep=1:on=plan")
    assert outcome.counts["compactions"] == 1
    assert outcome.results[3].text == "Plan saved: 1 of 2 steps done."
    assert outcome.results[-1].is_error


@pytest.mark.parametrize(
    ("command", "kind", "paths", "program"),
    [
        ("cd /testbed && nl -ba src/a.py | sed -n '1,20p'", "file", ("src/a.py",), "nl"),
        ("head -n 5 'my dir/a.py' 2>/dev/null", "command", (), "head"),
        ("grep -rn 'a > b.py' .", "search", (), "grep"),
        ("sed -i 's/a.b/c/' /testbed/a.py", "edit", ("a.py",), "sed"),
        ("cat > b.py <<'END'\nx > y.py\nEND\nFOO=1 python3 b.py", "edit", ("b.py",), "python"),
        ("python - <<END\nopen(p, 'w').write(s)\nEND", "edit", (), "python"),
        ("timeout 60 python -m flake8 a.py > /tmp/out.txt", "command", (), "flake8"),
        ("git --no-pager diff", "command", (), "git diff"),
        ("echo 'unclosed", "command", (), "echo"),
        ("", "command", (), "other"),
    ],
)
def test_what_a_shell_command_did(command, kind, paths, program):
    done = action_info(bash(command), ToolResult(call_id="1", tool="bash", text="", kind="command"))
    assert (done.kind, done.paths, done.program) == (kind, paths, program)
