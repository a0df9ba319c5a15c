"""Each protocol's real SDK as the agent, through the relay and the gateway, to each kind of model."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from scaffoldbench.gateway import http
from scaffoldbench.model.cost_bound import CostBounder
from scaffoldbench.model.prices import price
from scaffoldbench.model.session import Rejected
from scaffoldbench.record.events import Note, ToolRun
from scaffoldbench.record.usage import total_usage
from tests.support.standin import KEY, Refusal, Say, StandIn
from tests.support.toy import SONNET

GPT, LOCAL = "openai/gpt-5.5", "openai/local:price=1/2"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
HELLO = [{"role": "user", "content": "Hello."}]


def with_messages(served, stream, **options):
    """Run a tool if the model asks, and return its last words, the tool's input and the tokens reported."""
    client, messages, inputs, tokens = served.anthropic(**options), list(HELLO), [], 0
    while True:
        tools = [{"name": "bash", "description": "Run it.", "input_schema": SCHEMA}]
        fields = {"model": served.model, "max_tokens": 900, "system": "Be brief.", "tools": tools}
        if stream:
            with client.messages.stream(messages=messages, **fields) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=messages, **fields)
        usage = reply.usage
        tokens += usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[-1].text, inputs, tokens
        inputs += [call.input for call in calls]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "é ✓"} for call in calls]
        messages += [reply.to_param(), {"role": "user", "content": results}]


def with_chat(served, stream, **options):
    client, inputs, tokens = served.openai(**options), [], 0
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    while True:
        tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
        fields = {"model": served.model, "messages": messages, "tools": tools}
        if stream:
            with client.chat.completions.stream(stream_options={"include_usage": True}, **fields) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**fields)
        message, tokens = reply.choices[0].message, tokens + reply.usage.prompt_tokens
        if not message.tool_calls:
            return message.content, inputs, tokens
        inputs += [json.loads(call.function.arguments) for call in message.tool_calls]
        messages += [{"role": "assistant", "tool_calls": [call.to_dict() for call in message.tool_calls]}]
        messages += [{"role": "tool", "tool_call_id": c.id, "content": "é ✓"} for c in message.tool_calls]


def with_responses(served, stream, **options):
    client, items, inputs, tokens = served.openai(**options), list(HELLO), [], 0
    while True:
        tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]
        fields = {"model": served.model, "instructions": "Be brief.", "input": items, "tools": tools}
        if stream:
            with client.responses.stream(**fields) as events:
                reply = events.get_final_response()
        else:
            reply = client.responses.create(**fields)
        tokens += reply.usage.input_tokens
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text, inputs, tokens
        inputs += [json.loads(call.arguments) for call in calls]
        items += [item.to_dict() for item in reply.output]
        items += [
            {"type": "function_call_output", "call_id": call.call_id, "output": "é ✓"} for call in calls
        ]


AGENTS = [with_messages, with_chat, with_responses]
UNCHANGED = {(with_messages, SONNET), (with_chat, GPT), (with_chat, LOCAL), (with_responses, GPT)}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("model", [SONNET, GPT, LOCAL])
@pytest.mark.parametrize("agent", AGENTS)
def test_any_agent_works_with_any_model_and_sees_no_fault(gateway, agent, model, stream):
    def script(seen):
        assert (seen.system, seen.texts, seen.tools) == ("Be brief.", ["Hello."], ["bash"])
        calls = [("bash", {"command": "cat a.py"}), ("bash", {"command": "pytest"})]
        return f"I saw {seen.results}." if seen.results else Say("Looking.", calls, thinking="Hm.")

    faults = {0: 429, 1: "cut", 3: 529, 4: "early_end", 5: "error_event"}
    with StandIn(script, faults=faults, min_cacheable=1) as server, gateway(model) as served:
        said, inputs, tokens = agent(served, stream)
    assert (said, inputs) == ("I saw ['é ✓', 'é ✓'].", [{"command": "cat a.py"}, {"command": "pytest"}])
    assert (server.rejected, served.end.stop) == ([], "done")
    assert total_usage(call.bill.usage for call in served.calls) == server.billed
    assert tokens == sum(each.usage.prompt for each in server.served if not each.fault)
    assert all(call.bill.cost_usd == pytest.approx(price(model, call.bill.usage)) for call in served.calls)
    assert [run.kind for run in served.trace.all(ToolRun)] == ["command", "test"]
    assert [message.role for message in served.trace.history()] == ["user", "assistant"] * 2
    sent = [served.trace.wire_request(call) for call in served.calls]
    if (agent, model) in UNCHANGED:
        assert [(wire.path, wire.body) for wire in sent] == [(each.path, each.body) for each in server.served]
    assert ("translated_from" in served.calls[-1].details) == ((agent, model) not in UNCHANGED)
    if model == SONNET:  # whether or not the agent's protocol could carry it
        assert server.served[-1].body["messages"][1]["content"][0]["type"] == "thinking"


def test_the_body_and_the_headers_that_matter_arrive_with_the_real_key(gateway):
    marked = {"type": "text", "text": "Second.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    body = {
        "model": "claude-sonnet-5-5",
        "max_tokens": 99,
        "system": [{"type": "text", "text": "First."}, marked],
        "messages": [*HELLO, {"role": "system", "content": "Late."}],
        "metadata": {"user_id": "1.10"},
    }
    kept = {"anthropic-version": "2023-06-01", "anthropic-beta": "one,two", "x-claude-code-session-id": "s"}
    dropped = {"cookie": "c", "openai-project": "theirs", "x-litellm-api-base": "elsewhere"}
    with StandIn(min_cacheable=1) as server, gateway(SONNET) as served:
        answer = served.post("/v1/messages?beta=true", body, headers={**kept, **dropped, "x-api-key": "no"})
    [arrived], [call] = server.served, served.calls
    assert (arrived.body, arrived.headers["x-api-key"]) == (body, KEY)
    assert kept.items() <= arrived.headers.items()
    assert not dropped.keys() & arrived.headers.keys()
    assert KEY not in answer.text + str(answer.headers) + "".join(
        e.model_dump_json() for e in served.trace.events
    )
    assert (call.bill.cache_ttl, call.bill.cost_usd) == ("1h", price(SONNET, server.billed, "1h"))
    assert server.billed.cache_write


def test_parameters_in_the_models_name_replace_the_agents(gateway):
    body = {
        "model": "claude-sonnet-5-5",
        "max_tokens": 99,
        "messages": HELLO,
        "output_config": {"effort": "low"},
    }
    with StandIn() as server, gateway(f"{SONNET}:effort=high:max_tokens=500") as served:
        served.post("/v1/messages", body)
    replaced = {"max_tokens": 500, "output_config": {"effort": "high"}}
    assert (server.served[0].body, served.calls[0].details["replaced_fields"]) == (body | replaced, replaced)


def test_a_chat_stream_is_counted_by_the_provider_even_if_the_agent_does_not_ask(gateway):
    with StandIn() as server, gateway(LOCAL) as served:
        chunks = list(served.openai().chat.completions.create(model="local", messages=HELLO, stream=True))
    assert all(chunk.choices for chunk in chunks)
    assert (served.calls[0].bill.usage, served.calls[0].bill.estimated) == (server.billed, False)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("agent", "model"), sorted(UNCHANGED, key=repr))
def test_a_reply_that_breaks_halfway_is_booked_as_an_estimate(gateway, agent, model, stream):
    with StandIn(lambda _: "Some words. " * 50, faults={0: "cut_mid_reply"}), gateway(model) as served:
        assert agent(served, stream)[0] == "Some words. " * 50
    assert [(call.bill.estimated, call.bill.usage.prompt > 0) for call in served.calls] == [
        (True, True),
        (False, True),
    ]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_a_wait_longer_than_the_agents_timeout_does_not_end_its_call(gateway, monkeypatch, agent, stream):
    monkeypatch.setattr(http, "KEEP_ALIVE_SECONDS", 0.1)
    wait = Refusal("slow down", 429, "rate_limit_error", retry_after_ms=2500)
    with StandIn(faults={0: wait}) as server, gateway(SONNET) as served:
        assert agent(served, stream, timeout=2)[0] == "Done."
    assert len(server.served) == 2


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("model", [SONNET, GPT])
@pytest.mark.parametrize(
    ("agent", "words"), [(with_messages, "prompt is too long"), (with_chat, "context length")]
)
def test_an_overflow_reaches_the_agent_in_words_that_it_knows(
    gateway, monkeypatch, agent, words, model, late
):
    monkeypatch.setattr(http, "KEEP_ALIVE_SECONDS", 0 if late else 60)
    faults = {0: Refusal("slow down", 429, "rate_limit_error", retry_after_ms=600)} if late else {}
    overflow = pytest.raises((anthropic.APIError, openai.APIError), match=words)
    with StandIn(window=5, faults=faults), gateway(model) as served, overflow:
        agent(served, stream=True)
    assert served.end.stop == "context_overflow"


@pytest.mark.parametrize("agent", AGENTS)
def test_an_error_that_follows_a_long_wait_is_still_an_error_to_the_sdk(gateway, monkeypatch, agent):
    monkeypatch.setattr(http, "KEEP_ALIVE_SECONDS", 0.5)
    wait = Refusal("slow down", 429, "rate_limit_error", retry_after_ms=1200)
    bad_request = pytest.raises((anthropic.BadRequestError, openai.BadRequestError), match="too long")
    with StandIn(window=5, faults={0: wait}) as server, gateway(SONNET) as served, bad_request:
        agent(served, stream=False, max_retries=1)
    assert (len(server.served), served.end.stop) == (2, "context_overflow")


def test_a_responses_stream_that_fails_late_has_its_opening_event(gateway, monkeypatch):
    monkeypatch.setattr(http, "KEEP_ALIVE_SECONDS", 0)
    with StandIn(window=1, faults={0: Refusal("no", 429, retry_after_ms=600)}), gateway(SONNET) as served:
        opening = served.openai().responses.stream(model=served.model, input="word " * 50)
        with opening as stream:
            *_, last = stream
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")


def test_a_thinking_budget_in_the_models_name_gets_room_in_the_agents_limit(gateway):
    with StandIn() as server, gateway("anthropic/claude-haiku-4-5:thinking=8000") as served:
        served.post("/v1/messages", {"model": served.model, "max_tokens": 4096, "messages": HELLO})
    assert (server.rejected, served.calls[0].details["replaced_fields"]["max_tokens"]) == ([], 8512)
    request = next(served.trace.exchanges()).request
    request = request.model_copy(update={"wire": served.trace.wire_request(served.calls[0])})
    bound = CostBounder().bound(served.session.model.name, request)
    assert bound.longest == bound.shortest == 8512


def test_a_smaller_context_window_holds_for_an_outside_agent_too(gateway):
    with StandIn() as server, gateway(SONNET, window=1000) as served:
        body = {
            "model": served.model,
            "max_tokens": 9,
            "messages": [{"role": "user", "content": "word " * 2000}],
        }
        assert served.post("/v1/messages", body).json()["error"]["message"].startswith("prompt is too long")
        assert served.post("/v1/messages", body | {"messages": HELLO}).status_code == 200
    assert (len(server.served), served.end.stop) == (1, "done")


def test_an_agent_that_gives_up_on_a_rejected_request_is_not_scored(gateway):
    with StandIn(), gateway(SONNET) as served:
        body = {"model": served.model, "max_tokens": 9, "messages": HELLO, "temperature": 0}
        answer = served.post("/v1/messages", body)
    assert (answer.status_code, "temperature" in answer.text) == (400, True)
    assert isinstance(served.end, Rejected)


@pytest.mark.parametrize(("model", "estimated"), [(SONNET, False), (LOCAL, True)])
def test_counting_tokens_is_free_and_is_no_step(gateway, model, estimated):
    with StandIn() as server, gateway(model) as served:
        messages = [{"role": "user", "content": "word " * 100}]
        count = served.anthropic().messages.count_tokens(model=served.model, messages=messages).input_tokens
    [note] = [note for note in served.trace.all(Note) if note.kind == "token_count"]
    assert (note.details, served.calls) == ({"tokens": count, "estimated": estimated}, [])
    assert (100 < count < 140, len(server.served)) == (True, not estimated)


def test_calls_run_side_by_side_and_each_gets_its_own_reply(gateway):
    def ask(number):
        messages = [{"role": "user", "content": f"{number} " + "x" * 200_000}]
        body = {"model": "local", "max_tokens": 9, "messages": messages}
        return served.post("/v1/chat/completions", body).json()["choices"][0]["message"]["content"]

    echo = StandIn(lambda seen: seen.texts[0].split()[0], delay=0.3)
    with echo as server, gateway("openai/local:price=0/0") as served, ThreadPoolExecutor(24) as threads:
        assert list(threads.map(ask, range(24))) == list(map(str, range(24)))
    assert 1 < server.peak_in_flight <= 16
    assert total_usage(call.bill.usage for call in served.calls) == server.billed


def test_a_chunked_body_with_half_a_character_is_read(gateway):
    body = rb'{"model": "local", "messages": [{"role": "user", "content": "cut \ud83d"}]}'
    with StandIn() as server, gateway(LOCAL) as served:
        assert served.post("/chat/completions", content=iter([body[:9], body[9:]])).status_code == 200
    assert server.served[0].body["messages"][0]["content"] == "cut \ufffd"
