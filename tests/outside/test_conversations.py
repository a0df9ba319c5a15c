"""Telling steps, subagents and compactions from the requests of an agent that does not say."""

from itertools import count

import pytest

from scaffoldbench import Message, Reply, Request, Text, ToolCall, ToolResult, ToolSpec
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.errors import TrialEnded
from scaffoldbench.gateway.request_builder import Headings
from scaffoldbench.model.session import Rejected
from scaffoldbench.outside.conversations import Conversations, OutOfSteps
from scaffoldbench.record.events import Call, Compaction, ToolRun
from scaffoldbench.reference.models import free_reply
from tests.support.sessions import session_with

TOOLS = (ToolSpec(name="bash", description="", parameters={}),)
TASK = Message.user("Fix the bug.")


class Busy:
    """Calls a tool whenever it has one."""

    name = "nothing"

    def __init__(self):
        self.numbers = count()

    def complete(self, request, cancel) -> Reply:
        if request.messages[0].text == "Reject this.":
            raise ValueError("bad request")
        number = next(self.numbers)
        call = ToolCall(id=f"call{number}", name="bash", arguments={"command": "ls"})
        return free_reply(request, [call if request.tools else Text(text=f"This is reply number {number}.")])


class Agent:
    def __init__(self, **limits):
        self.session = session_with(Busy(), **limits)
        self.conversations = Conversations(self.session, None, TASK.text)

    def ask(self, *messages, tools=TOOLS, system="Work."):
        """The messages, then the reply and its result."""
        reply = self.conversations.ask(
            Request(system=(Text(text=system),), tools=tools, messages=messages)
        ).message
        results = [ToolResult(call_id=c.id, tool="bash", text=f"The output of {c.id}") for c in reply.calls]
        return *messages, reply, Message(role="user", blocks=results or [Text(text="Go on.")])

    @property
    def trace(self):
        return self.session.trace.so_far()

    @property
    def calls(self):
        return [(call.span, call.role, call.step) for call in self.trace.all(Call)]


def test_subagents_that_take_turns_stay_apart():
    agent = Agent()
    main = agent.ask(TASK)
    one, other = agent.ask(Message.user("Look here.")), agent.ask(Message.user("Look there."))
    for messages in (one, other, main):
        agent.ask(*messages)
    spans = [("main", 1), ("main/1", 1), ("main/2", 1), ("main/1", 2), ("main/2", 2), ("main", 2)]
    assert [(span, step) for span, _, step in agent.calls] == spans
    assert agent.trace.history()[:3] == list(main)
    assert agent.trace.all(Compaction) == []


def test_a_summary_is_the_summarisers_and_what_follows_is_still_the_main_agents():
    agent = Agent()
    history = agent.ask(*agent.ask(TASK))
    agent.ask(Message.user(f"Summarise: {history[2].results[0].text}"), tools=(), system="Be brief.")
    agent.ask(*agent.ask(Message.user("So far: nothing.")))
    assert [role for _, role, _ in agent.calls] == ["agent", "agent", "summariser", "agent", "agent"]
    assert [event.step for event in agent.trace.all(Compaction)] == [3]
    assert all(split["summaries_and_memory"] for split in TrialAudit(agent.trace).main.splits[2:])


def test_masking_is_a_compaction_and_the_history_keeps_the_whole_result():
    agent = Agent()
    history = agent.ask(*agent.ask(TASK))
    masked = Message(role="user", blocks=[history[2].results[0].model_copy(update={"text": "[gone]"})])
    agent.ask(*history[:2], masked, *history[3:])
    assert agent.trace.history()[:5] == list(history)
    assert (len(agent.trace.all(Compaction)), len(agent.trace.all(ToolRun))) == (1, 2)


def test_a_new_prompt_at_each_step_is_neither_a_subagent_nor_a_compaction():
    agent = Agent()
    for number in range(3):
        agent.ask(Message.user(f"The state is {number}."), tools=())
    assert (agent.calls, agent.trace.all(Compaction)) == ([("main", "agent", n) for n in (1, 2, 3)], [])


def test_a_subagent_that_runs_out_of_steps_does_not_end_the_trial():
    agent = Agent(max_steps=2)
    main = agent.ask(TASK)
    errand = agent.ask(*agent.ask(Message.user("Look.")))
    with pytest.raises(OutOfSteps):
        agent.ask(*errand)
    agent.ask(*main)
    assert agent.conversations.cause_of_end() is None


@pytest.mark.parametrize("tools", [TOOLS, ()])
@pytest.mark.parametrize("system", ["Work.", "Work with care. This is step {}.", "Step {}. Work with care."])
@pytest.mark.parametrize("has_scratchpad", [False, True])
def test_no_way_of_prompting_escapes_the_step_limit(tools, system, has_scratchpad):
    agent, messages = Agent(max_steps=3), (TASK,)
    for step in range(3):
        messages = agent.ask(*messages, tools=tools, system=system.format(step))
        if has_scratchpad:
            messages = (Message.user("\n".join(message.text for message in messages) + " and more"),)
    with pytest.raises(TrialEnded):
        agent.ask(*messages, tools=tools, system=system.format(3))
    assert (agent.calls, agent.trace.all(Compaction)) == ([("main", "agent", n) for n in (1, 2, 3)], [])


def test_a_conversation_that_goes_on_under_another_prompt_is_the_same_one():
    agent = Agent()
    agent.ask(*agent.ask(TASK, tools=(), system="Plan."), tools=(), system="Now write the code.")
    assert agent.calls == [("main", "agent", 1), ("main", "agent", 2)]


def test_a_question_on_the_side_is_a_step_and_no_compaction():
    agent, messages = Agent(), (TASK,)
    for number in range(3):
        messages = agent.ask(*messages, tools=())
        agent.ask(Message.user(f"cat {number}"), tools=(), system="Is this command safe?")
    assert (agent.calls, agent.trace.all(Compaction)) == ([("main", "agent", n) for n in range(1, 7)], [])
    assert not any(split.get("summaries_and_memory") for split in TrialAudit(agent.trace).main.splits)


def test_the_last_call_says_why_an_agent_stopped_whoever_made_it():
    agent = Agent(max_steps=1)
    agent.ask(TASK)
    with pytest.raises(Rejected):
        agent.ask(Message.user("Reject this."))
    assert isinstance(agent.conversations.cause_of_end(), Rejected)
    errand = agent.ask(Message.user("Look."))
    assert agent.conversations.cause_of_end() is None
    with pytest.raises(OutOfSteps):
        agent.ask(*errand)
    assert agent.conversations.cause_of_end().stop == "max_steps"


def test_headings_split_a_prompt_into_segments_and_lose_nothing():
    text = "Hello. Skills: no\nSkills: a, b\nMap (*):\nx.py"
    blocks = Headings({"skill_descriptions": ["Skills:"], "retrieved_code": ["Map (*)"]}).split(text, None)
    assert [(block.segment, block.text) for block in blocks] == [
        (None, "Hello. Skills: no\n"),
        ("skill_descriptions", "Skills: a, b\n"),
        ("retrieved_code", "Map (*):\nx.py"),
    ]
