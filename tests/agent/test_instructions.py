import pytest

from scaffoldbench.model.load import load_model
from scaffoldbench.record.events import Compaction
from tests.support.agents import bash, call, play
from tests.support.standin import Say, StandIn, in_turn

SKILL = {
    "skills/rounding/SKILL.md": "---\nname: rounding\ndescription: >\n  How to\n  round.\n---\n"
    "Round half up.\n",
    "skills/rounding/scripts/check.sh": "echo checked\n",
}
HOOK = """
def no_sudo(workspace, call):
    return "there is no sudo here." if "sudo" in call.arguments["command"] else None
"""


def in_segment(request, segment):
    return [block.text for block in request.system if block.segment == segment]


def test_instruction_files_open_the_context_once_each(sandbox, scaffold):
    outcome = play(sandbox, scaffold('instructions.include = ["house.md"]', {"house.md": "Use tabs."}))
    assert in_segment(outcome.requests[0], "instruction_files") == [
        "The project's instructions, from house.md:\n\nUse tabs.",
        "The project's instructions, from AGENTS.md:\n\nPrices are in cents.",
    ]


def test_a_skill_costs_one_line_until_it_is_loaded(sandbox, scaffold):
    run_script = bash(f"sh {sandbox.tmpdir}/skills/rounding/scripts/check.sh")
    script = [call("skill", name="roundng"), call("skill", name="rounding"), run_script]
    outcome = play(sandbox, scaffold('skills.folders = ["skills"]', SKILL), *script)
    assert in_segment(outcome.requests[0], "skill_descriptions")[0].endswith("\n- rounding: How to round.")
    assert "half up" not in outcome.requests[1].model_dump_json()
    misspelt, loaded, ran = outcome.results
    assert "Did you mean `rounding`?" in misspelt.text
    assert (loaded.kind, loaded.text.split("\n")[0], ran.text) == ("skill", "Round half up.", "checked")
    assert (outcome.counts["skill.rounding"], outcome.counts["skill_step.rounding"]) == (1, 2)


def test_a_planner_can_only_read_until_it_has_a_plan(sandbox):
    block = "new.py\n<<<<<<< SEARCH\n=======\nx = 1\n>>>>>>> REPLACE"
    script = [bash("touch early"), block, call("grep", pattern="total"), "My plan.", bash("ls")]
    outcome = play(sandbox, "search_replace:planning=true", *script)
    assert outcome.tools_at(0) == outcome.tools_at(3) == ["read_file", "grep"]
    assert "SEARCH" not in outcome.requests[0].model_dump_json()
    assert [result.is_error for result in outcome.results] == [True, True, False, False]
    assert outcome.results[-1].text.split() == ["AGENTS.md", "CLAUDE.md", "shop"]


def test_planning_ends_at_its_step_limit(local):
    outcome = play(local, "str_replace:planning.max_steps=1", call("grep", pattern="total"))
    assert "bash" in outcome.tools_at(1)
    assert outcome.notes("planning_ended")[0].details == {"with_plan": False}


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-5-5", "openai/local"])
def test_a_strict_server_accepts_tools_that_change_in_mid_trial(local, model):
    script = in_turn(
        Say(calls=[("grep", {"pattern": "total"})], thinking="Look."),
        Say("My plan.", thinking="Plan."),
        Say(calls=[("search_tools", {"query": "invoice"})], thinking="Search."),
        Say("a.py\n<<<<<<< SEARCH\n=======\nx\n>>>>>>> REPLACE", [("bash", {"command": "ls"})], "Both."),
    )
    with StandIn(script) as server:
        scaffold = "search_replace:planning=true:padding=20:deferral=true:delimit_output=true"
        outcome = play(local, scaffold, model=load_model(model))
    assert (server.rejected, outcome.end.stop, len(outcome.requests)) == ([], "done", 5)
    assert outcome.trace.all(Compaction) == []


def test_hooks_refuse_a_call_before_it_runs(sandbox, scaffold):
    hooks = """
    hooks.sudo = { use = "hooks.py:no_sudo", tools = ["bash"] }
    hooks.pip = { pattern = 'pip\\s+install', message = "install nothing." }
    """
    script = [
        bash("touch a; sudo ls"),
        bash("touch a; pip  install x"),
        call("grep", pattern="sudo"),
        bash("ls a"),
    ]
    outcome = play(sandbox, scaffold(hooks, {"hooks.py": HOOK}), *script)
    texts = [result.text for result in outcome.results]
    assert texts[:2] == ["Refused: there is no sudo here.", "Refused: install nothing."]
    assert "No such file" in texts[3]
    assert outcome.counts["refusals"] == 2
