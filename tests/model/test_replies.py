"""Replies of unusual shapes: each is read if it can be, and is booked either way."""

import json

import pytest

from scaffoldbench.errors import LastingInfraError
from scaffoldbench.model.load import load_model
from scaffoldbench.model.unparsed_call import leaves_a_call_in_text
from scaffoldbench.record.events import Call, ToolRun
from scaffoldbench.record.messages import Thinking
from scaffoldbench.record.usage import Usage
from tests.support.agents import bash, play, reply
from tests.support.conversation import BASH, CLAUDE, LOCAL, Conversation
from tests.support.standin import Say, StandIn, in_turn
from tests.support.standin_common import require
from tests.support.standin_openai import Chat

USAGE = {"prompt_tokens": 900, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": 600}}
BILLED = Usage(input=300, cache_read=600, output=40)
ARGUMENTS = {"command": "ls"}
FUNCTION = {"name": "bash", "arguments": json.dumps(ARGUMENTS)}
CALL = {"id": "c1", "type": "function", "function": FUNCTION}
END = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": USAGE}
ITEM = {"type": "function_call", "call_id": "c1", **FUNCTION}
RESPONSES = f"{LOCAL}:api=responses"
RESPONSES_USAGE = {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 40}
CLAUDE_USAGE = {"input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": 40}


class Sending(Chat):
    """It answers every request with these events, or with this one object."""

    def __init__(self, sent):
        self.sent = sent

    def check(self, body):
        pass

    def framed(self, events):
        if isinstance(self.sent, dict):
            return json.dumps(self.sent).encode(), "application/json"
        named = (
            f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n" for e in self.sent
        )
        return "".join(named).encode(), "text/event-stream"


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def completed(**response):
    return {"type": "response.completed", "response": {"usage": RESPONSES_USAGE, **response}}


SHAPES = {
    "not streamed": (LOCAL, {"choices": [{"message": {"tool_calls": [CALL]}}], "usage": USAGE}),
    "a message in a chunk": (LOCAL, [{"choices": [{"message": {"tool_calls": [CALL]}}]}, END]),
    "arguments as an object": (
        LOCAL,
        [delta(tool_calls=[{"function": {"name": "bash", "arguments": ARGUMENTS}}]), END],
    ),
    "arguments encoded twice": (
        LOCAL,
        [delta(tool_calls=[{"function": FUNCTION | {"arguments": json.dumps(FUNCTION["arguments"])}}]), END],
    ),
    "one call and no list": (LOCAL, [delta(tool_calls=CALL), END]),
    "the call twice": (LOCAL, [delta(tool_calls=[CALL]), delta(tool_calls=[CALL]), END]),
    "the older field": (LOCAL, [delta(function_call=FUNCTION), END]),
    "content in parts": (LOCAL, [delta(content=[{"type": "text", "text": "So."}], tool_calls=[CALL]), END]),
    "reasoning as an object": (LOCAL, [delta(reasoning={"text": "Hm."}, tool_calls=[CALL]), END]),
    "nulls": (
        LOCAL,
        [{"choices": None}, {"choices": [None, {"delta": None}]}, delta(tool_calls=[CALL]), END],
    ),
    "no finish reason": (LOCAL, [delta(tool_calls=[CALL]), {"choices": [], "usage": USAGE}]),
    "usage in the choice": (
        LOCAL,
        [delta(tool_calls=[CALL]), {"choices": [{"finish_reason": "stop", "usage": USAGE}]}],
    ),
    "usage under a vendor's key": (
        LOCAL,
        [delta(tool_calls=[CALL]), {"choices": END["choices"], "x_groq": {"usage": USAGE}}],
    ),
    "counts as text": (
        LOCAL,
        [
            delta(tool_calls=[CALL]),
            END | {"usage": USAGE | {"prompt_tokens": "900", "completion_tokens": 40.0}},
        ],
    ),
    "a response not streamed": (RESPONSES, {"output": [ITEM], "usage": RESPONSES_USAGE}),
    "items only in their events": (
        RESPONSES,
        [{"type": "response.output_item.done", "item": ITEM}, completed(output=[])],
    ),
    "a message not streamed": (
        CLAUDE,
        {
            "content": [{"type": "tool_use", "id": "c1", "name": "bash", "input": ARGUMENTS}],
            "stop_reason": "tool_use",
            "usage": CLAUDE_USAGE,
        },
    ),
    "all usage at the end": (
        CLAUDE,
        [
            {"type": "message_start", "message": {"usage": None}},
            {
                "type": "content_block_start",
                "content_block": {"type": "tool_use", "name": "bash", "input": ARGUMENTS},
            },
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": CLAUDE_USAGE},
        ],
    ),
}


@pytest.mark.parametrize(("model", "sent"), SHAPES.values(), ids=SHAPES)
def test_a_reply_is_read_where_the_server_puts_it(model, sent):
    with StandIn(provider=Sending(sent)):
        answer = Conversation(model).step()
    assert [(call.name, call.arguments) for call in answer.message.calls] == [("bash", ARGUMENTS)]
    assert (answer.stop, answer.bill.usage, answer.bill.estimated) == ("tool_use", BILLED, False)


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        (LOCAL, [delta(tool_calls=["bash"]), END]),
        (LOCAL, {"choices": [7], "usage": USAGE}),
        (RESPONSES, [completed(output=[{"type": "function_call"}])]),
        (CLAUDE, {"content": [7], "stop_reason": "end_turn", "usage": CLAUDE_USAGE}),
    ],
)
def test_a_reply_that_cannot_be_read_is_booked_and_is_not_bought_again(model, sent):
    with StandIn(provider=Sending(sent)), pytest.raises(LastingInfraError, match="cannot be read"):
        (talk := Conversation(model)).step()
    assert [call.bill.usage for call in talk.calls] == [BILLED]


@pytest.mark.parametrize("usage", [None, "many", {"prompt_tokens": 900}, {"tokens": [1]}])
def test_a_reply_without_its_final_usage_is_booked_as_an_estimate(usage):
    with StandIn(provider=Sending([delta(tool_calls=[CALL]), END | {"usage": usage}])):
        bill = Conversation(LOCAL).step().bill
    assert bill.estimated
    assert min(bill.usage.prompt, bill.usage.output, bill.cost_usd) > 0


def test_reasoning_tokens_are_a_part_of_the_output_and_are_in_the_trace():
    usage = RESPONSES_USAGE | {"output_tokens_details": {"reasoning_tokens": 25}}
    with StandIn(provider=Sending([completed(output=[ITEM], usage=usage)])):
        (talk := Conversation(RESPONSES)).step()
    assert (talk.calls[0].bill.usage, talk.calls[0].details["reasoning_tokens"]) == (BILLED, 25)


def test_a_field_that_no_client_knows_goes_back_with_its_message_or_its_call():
    call = CALL | {"seal": {"v": 1}, "function": FUNCTION | {"proof": "p"}}
    with StandIn(provider=Sending([delta(state="ab"), delta(state="cd", tool_calls=[call]), END])) as server:
        Conversation(LOCAL).steps(2)
    back = server.served[1].body["messages"][2]
    assert (back["state"], back["tool_calls"]) == ("abcd", [call])


def test_a_field_that_the_server_sends_and_then_refuses_is_left_out():
    class Forgetful(Chat):
        def check(self, body):
            is_back = any("reasoning_content" in message for message in body["messages"])
            require(not is_back, "messages.2: property 'reasoning_content' is unsupported")

    with StandIn(lambda seen: Say("So.", thinking="Hm."), provider=Forgetful()) as server:
        Conversation(LOCAL).steps(4)
    assert (len(server.rejected), len(server.served)) == (1, 5)


UNPARSED = [
    '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>',
    'I will look.\n<tool_call>{"name": "bash", "arguments": {"comm',
    "<tool_call>\n<function=bash>\n<parameter=command>ls</parameter>\n</function>\n</tool_call>",
    "<tool_call>bash\n<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>",
    '<function_calls>\n<invoke name="bash">\n<parameter name="command">ls</parameter>',
    '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    '<|python_tag|>{"name": "bash", "parameters": {"command": "ls"}}',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{"a": 1}',
    '<|channel|>commentary to=functions.bash <|message|>{"command": "ls"}',
    '```json\n{"name": "bash", "arguments": {"command": "ls"}}\n```',
    '[bash(command="ls")]',
]


@pytest.mark.parametrize("text", UNPARSED)
def test_a_call_that_is_left_in_the_text_is_recognised(text):
    assert leaves_a_call_in_text(reply(text).message, [BASH])


@pytest.mark.parametrize(
    "text",
    [
        "Fixed. I ran the tests with bash, and the function works.",
        'The parser now takes `<tool_call>{"name": "bash"}` too.',
        'It returns {"name": "Ada", "arguments": []} now.',
        'repr(f) was "<function total at 0x7f>".',
        'a.py\n<<<<<<< SEARCH\n=======\nX = \'<tool_call>{"name": "bash"}\'\n>>>>>>> REPLACE',
    ],
)
def test_text_about_calls_is_no_call(text):
    assert not leaves_a_call_in_text(reply(text).message, [BASH])


@pytest.mark.parametrize("first", [Say(UNPARSED[0]), Say(thinking=UNPARSED[0])])
@pytest.mark.parametrize("model", [LOCAL, RESPONSES])
def test_a_call_that_is_left_in_the_text_is_a_malformed_action(sandbox, model, first):
    replies = iter([first, Say("Done.")])
    with StandIn(lambda seen: next(replies)) as server:
        outcome = play(sandbox, "bash", model=load_model(model))
    [run] = outcome.trace.all(ToolRun)
    assert (run.is_error, run.details["unparsed_tool_call"], outcome.counts["malformed_calls"]) == (
        True,
        True,
        1,
    )
    assert [call.details.get("unparsed_tool_call") for call in outcome.trace.all(Call)] == [True, None]
    assert "Make it as a real tool call" in json.dumps(server.served[1].body)


BLOCK = "a.py\n<<<<<<< SEARCH\nx = 1\n=======\nx = 1  # one\n>>>>>>> REPLACE"


def test_a_block_that_comes_back_as_thinking_is_a_failed_edit_and_can_be_written_again(sandbox):
    noted = Say(calls=[("bash", {"command": "cat a.py"})], thinking=BLOCK)
    with StandIn(in_turn(noted, Say(BLOCK), Say(calls=noted.calls))):
        outcome = play(sandbox, "search_replace", model=load_model(CLAUDE))
    lost, before, applied, after = outcome.results
    assert (lost.kind, lost.is_error, applied.kind, applied.is_error) == ("edit", True, "edit", False)
    assert ("# one" in before.text, "# one" in after.text) == (False, True)
    assert "only in a reply that calls no tool" in outcome.requests[0].system[-1].text


def test_a_block_that_is_drafted_in_plain_reasoning_is_no_edit(sandbox):
    outcome = play(sandbox, "search_replace", reply(Thinking(text=BLOCK, rule="optional"), bash("true")))
    assert [result.tool for result in outcome.results] == ["bash"]


@pytest.mark.parametrize("parameter", ["max_tokens=40", "window=940"])
def test_a_response_that_reaches_its_limit_is_cut_off_whatever_its_status_says(parameter):
    cut = {"type": "message", "content": [{"type": "output_text", "text": "Now I will"}]}
    with StandIn(provider=Sending([completed(output=[cut], status="completed")])):
        assert Conversation(f"{RESPONSES}:{parameter}").step().stop == "max_tokens"
