"""A Python object on the host as an arm, through the public `Agent` protocol."""

import re
import textwrap
from pathlib import Path

import pytest

from scaffoldbench.record.events import Call
from tests.support.outside import AgentProject
from tests.support.standin import Say, StandIn
from tests.support.toy import LOOK, look_then_fix

GUIDE = (Path(__file__).parents[2] / "docs/agents.md").read_text()
[EXAMPLE] = re.findall(r"```python\n(from scaffoldbench import .*?)```", GUIDE, re.S)


def project_with(tmp_path, body):
    project = AgentProject(tmp_path)
    head = "import time\nfrom scaffoldbench import *\nHELLO = Request(messages=(Message.user('Hi.'),))"
    method = textwrap.indent(textwrap.dedent(body), " " * 8)
    project.write(
        "scaffolds/mine.py", f"{head}\nclass Mine:\n    def run(self, statement, sandbox, session):\n{method}"
    )
    project.write("scaffolds/ours.toml", '[agent]\nuse = "mine.py:Mine"')
    return project


@pytest.mark.parametrize("scaffold", ["ours:seconds=5", "scaffolds/mine.py:ShellAgent"])
def test_the_example_in_the_docs_is_an_arm(tmp_path, scaffold):
    project = AgentProject(tmp_path)
    project.write("scaffolds/mine.py", EXAMPLE)
    project.write(
        "scaffolds/ours.toml", '[agent]\nuse = "mine.py:ShellAgent"\nparameters = { seconds = 120 }'
    )
    with StandIn(look_then_fix) as server:
        trial = project.trial(scaffold)
    assert (trial.resolved, trial.steps, trial.counts["tool_calls"], server.rejected) == (True, 3, 2, [])
    project.assert_booked(server)


def test_run_can_be_async(tmp_path):
    project = project_with(tmp_path, "sandbox.write('answer.txt', b'42\\n')")
    code = tmp_path / "scaffolds/mine.py"
    code.write_text(code.read_text().replace("def run", "async def run"))
    assert project.trial(model="nothing").resolved


def test_subagents_and_summaries_are_marked(tmp_path):
    project = project_with(
        tmp_path, "session.ask(HELLO); session.child().ask(HELLO); session.ask(HELLO, role='summariser')"
    )
    trial = project.trial(model="nothing")
    roles = [(call.span, call.role) for call in project.trace(trial).all(Call)]
    assert roles == [("main", "agent"), ("main/1", "subagent"), ("main", "summariser")]


@pytest.mark.parametrize(
    ("rest", "limits", "stop"),
    [
        ("raise ValueError('my bug')", {}, "agent_failed"),
        ("raise SystemExit(0)", {}, "done"),
        ("time.sleep(30)", {"max_seconds": 1}, "max_time"),
        ("sandbox.run('sleep 1000', timeout=1000); time.sleep(30)", {"max_seconds": 1}, "max_time"),
        (
            "for _ in range(9):\n    try: session.ask(HELLO)\n    except Exception: pass",
            {"max_steps": 2},
            "max_steps",
        ),
    ],
)
def test_however_it_ends_its_patch_is_graded(tmp_path, rest, limits, stop):
    project = project_with(tmp_path, f"sandbox.write('answer.txt', b'42\\n')\n{rest}")
    trial = project.trial(model="nothing", limits=limits)
    assert (trial.stop, trial.resolved, trial.steps) == (stop, True, limits.get("max_steps", 0))


def test_a_fault_that_it_swallows_is_still_not_its_failure(tmp_path):
    project = project_with(tmp_path, "try: session.ask(HELLO)\nexcept Exception: pass")
    with StandIn(lambda _: Say(calls=[LOOK]), faults={0: 401}):
        project.run("--scaffold", "ours", "--model", "anthropic/claude-sonnet-5-5", expect=3)
    assert [trial.status for trial in project.stored().trials] == ["infra_error"]
