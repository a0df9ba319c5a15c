import copy
import json
import tarfile
from threading import Event

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.model.mini_swe_agent import read_trajectory
from scaffoldbench.model.replay import Recording
from scaffoldbench.record.events import Start
from scaffoldbench.record.messages import Message, Reply, Request, Text, ToolCall
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import Bill, Usage, total_usage
from tests.support.conversation import BASH, LOCAL, Conversation
from tests.support.standin import Say, StandIn
from tests.support.toy import FIX, ToyProject

OPENING = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": [{"type": "text", "text": "Fix."}]},
]
VERSION_1 = [
    {"role": "assistant", "content": "THOUGHT: a\n\n```bash\nls\n```"},
    {"role": "user", "content": "<returncode>2</returncode>"},
    {"role": "assistant", "content": "```bash\nrm a\n```\n```bash\nrm b\n```"},
    {"role": "user", "content": "Please provide EXACTLY ONE action"},
    {"role": "assistant", "content": "```bash\npwd\n```"},
]
VERSION_2 = [
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": word, "function": {"name": "bash", "arguments": json.dumps({"command": word})}}
            for word in ("ls", "pwd")
        ],
    },
    {"role": "tool", "tool_call_id": "ls", "content": "\ud83d"},
    {"role": "tool", "tool_call_id": "pwd", "content": "/"},
    {"role": "exit", "content": ""},
]
VERSION_2_TEXT = [
    {
        "role": "assistant",
        "content": "```mswea_bash_command\nls\n```",
        "extra": {"actions": [{"command": "ls"}]},
    },
    {"role": "user", "content": "<returncode>0</returncode>"},
    {"role": "assistant", "content": "...", "extra": {"actions": [{"command": "pwd"}]}},
]
VERSION_2_RESPONSES = [
    entry
    for word in ("ls", "pwd")
    for entry in (
        {
            "object": "response",
            "output": [
                {
                    "type": "function_call",
                    "call_id": word,
                    "name": "bash",
                    "arguments": json.dumps({"command": word}),
                }
            ],
            "usage": {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}},
        },
        {"type": "function_call_output", "call_id": word, "output": "ok"},
    )
]


def trajectory(folder, messages, name="task.traj.json"):
    path = folder / name
    path.write_text(json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": OPENING + messages}))
    return path


def commands(model):
    talk = Conversation(model)
    while talk.step().stop != "end":
        pass
    assert (talk.ledger.cost_usd, talk.calls[0].bill.estimated) == (0, True)
    return [call.arguments["command"] for message in talk.messages for call in message.calls if call.id]


@pytest.mark.parametrize("messages", [VERSION_1, VERSION_2, VERSION_2_TEXT, VERSION_2_RESPONSES])
def test_the_commands_that_ran_become_bash_calls(tmp_path, messages):
    trajectory(tmp_path, messages)
    assert commands(Recording(tmp_path).for_task("task", 3)) == ["ls", "pwd"]


def test_counts_are_the_providers_or_labelled_as_estimates(tmp_path):
    counted = read_trajectory(trajectory(tmp_path, VERSION_2_RESPONSES)).bills[0]
    assert counted == Bill(usage=Usage(input=5, cache_read=4, output=2))
    assert read_trajectory(trajectory(tmp_path, VERSION_1)).bills[0].estimated


@pytest.mark.parametrize(("recorded", "cost"), [(0.5, 0.5), (0, None), (float("nan"), None), ("n/a", None)])
def test_a_recorded_cost_that_is_no_price_is_unknown(tmp_path, recorded, cost):
    path = trajectory(tmp_path, [{"role": "assistant", "content": "", "extra": {"cost": recorded}}])
    assert read_trajectory(path).bills[0].cost_usd == cost


def test_a_copy_carries_on_by_itself(tmp_path):
    model = Recording(trajectory(tmp_path, VERSION_1)).for_task("task", 0)
    Conversation(model).step()
    assert commands(copy.copy(model)) == commands(model) == ["pwd"]


def test_the_hash_follows_what_was_said(tmp_path):
    hashes = [Recording(trajectory(tmp_path, said)).hash for said in (VERSION_1, VERSION_1, VERSION_1[:1])]
    assert hashes[0] == hashes[1] != hashes[2]


def test_our_trace_replays_agents_but_neither_summaries_nor_failed_attempts(tmp_path):
    request = Request(messages=(Message.user("Fix."),))

    def said(block):
        return Reply(message=Message(role="assistant", blocks=(block,)))

    delegate = ToolCall(id="1", name="delegate", arguments={})
    trace = TraceWriter(tmp_path / "trace.jsonl")
    trace.write(Start(task_id="task", arm_id="a", attempt=0))
    trace.call("agent", "m", request, Bill(), error="HTTP 529")
    trace.call("agent", "m", request, said(delegate))
    trace.child().call("subagent", "m", request, said(Text(text="Found.")))
    trace.call("summariser", "m", request, said(Text(text="In short.")))
    trace.call("agent", "m", request, said(Text(text="Done.")))
    trace.close()

    def played(tool):
        model = Recording(tmp_path).for_task("task", 0)
        offering = request.model_copy(update={"tools": (BASH.model_copy(update={"name": tool}),)})
        return [model.complete(offering, Event()).message.text for _ in range(3)]

    assert played("delegate") == ["", "Found.", "Done."]
    assert played("bash") == ["", "Done.", "The recording ends here."]


def test_what_cannot_be_replayed_is_named(tmp_path):
    with pytest.raises(InputError, match="holds nothing to replay"):
        Recording(tmp_path)
    with pytest.raises(InputError, match="cannot be read"):
        Recording(tmp_path / "absent")
    with pytest.raises(InputError, match=r"no recording of `tusk`.*Did you mean `task`"):
        Recording(trajectory(tmp_path, VERSION_1)).require(["task", "tusk"])
    with pytest.raises(InputError, match=r"task.traj.json, message 3: .*Copy it again"):
        Recording(trajectory(tmp_path, [{"role": "assistant", "tool_calls": [{}]}]))


def test_the_public_trajectories_give_their_published_totals(shared_data, tmp_path):
    with tarfile.open(shared_data / "trajectories.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")

    def totals(pattern):
        bills = [bill for path in tmp_path.rglob(pattern) for bill in read_trajectory(path).bills]
        usage = total_usage(bill.usage for bill in bills)
        return len(bills), usage.prompt, usage.cache_read, usage.output

    assert totals("mini-v1*/*.json") == (722, 10_335_914, 8_421_910, 182_925)
    assert totals("mini-v2*/*.json") == (982, 20_197_105, 19_924_032, 202_614)


def test_a_runs_arm_and_a_trajectory_replay_to_their_verdicts_in_a_live_sandbox(tmp_path):
    project = ToyProject(tmp_path)
    with StandIn(lambda seen: Say(calls=[FIX]) if "t0" in seen.texts[0] and not seen.turn else "Done."):
        project.run("--model", LOCAL, "--scaffold", "bash,str_replace")
    recorded = project.out.rename(tmp_path / "recorded")
    with pytest.raises(InputError, match=r"has 2 arms.*bash, str_replace"):
        Recording(recorded)
    project.run("--model", f"replay/{recorded}:arm=str_replace")
    assert project.verdicts() == {("t0", "bash", 0): True, ("t1", "bash", 0): False}
    assert not project.stored().manifest.arms[0].measures_model

    fix = [{"role": "assistant", "content": f"```bash\n{FIX[1]['command']}\n```"}]
    project.out = tmp_path / "again"
    project.run("--ids", "t1", "--model", f"replay/{trajectory(tmp_path, fix, 't1.traj.json')}")
    assert project.verdicts() == {("t1", "bash", 0): True}
